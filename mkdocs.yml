site_name: jaxlin
site_description: Linear models from the log-density of one row, as pure JAX functions.

theme:
  name: readthedocs
  highlightjs: true

nav:
  - Home: index.md
  - Guide: guide.md
  - Likelihoods: likelihoods.md
  - Priors: priors.md
  - Formulas and tables: tables.md
  - A table of counts: counts.md
  - The textbook: textbook.md
  - Coming from other tools: coming-from.md
  - Mathematics: mathematics.md
  - Reliability: reliability.md
  - Performance: performance.md
  - Scaling: scaling.md
  - Experiments: experiments.md
  - Architecture: architecture.md
  - API: api.md

validation:
  omitted_files: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_options:
              warn_missing_types: false
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
