"""Arrays, frames and streams, checked and converted on the host."""
