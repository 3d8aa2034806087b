"""How long does a whole script take that imports a library and fits five rows?"""

import argparse
import statistics
import subprocess
import sys
import time

DATA = "X = [[2104, 3], [1600, 3], [2400, 3], [1416, 2], [3000, 4]]; y = [400, 330, 369, 232, 540]"
SCRIPTS = {
    "jaxlin": "import jaxlin as jl; print(jl.fit(jl.Model(jl.gaussian()), X, y).coef)",
    "scikit-learn": "import sklearn.linear_model as m; print(m.LinearRegression().fit(X, y).coef_)",
}


def whole_script(code: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", f"{DATA}; {code}"], check=True, capture_output=True)
    return time.perf_counter() - start


def later_call() -> float:
    import numpy as np

    import jaxlin as jl

    rng, times = np.random.default_rng(0), []
    for _ in range(200):
        X, y, start = rng.normal(size=(5, 2)), rng.normal(size=5), time.perf_counter()
        jl.fit(jl.Model(jl.gaussian()), X, y).coef.block_until_ready()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    runs = [list(map(whole_script, SCRIPTS.values())) for _ in range(parser.parse_args().repeats)]
    ours, theirs = map(statistics.median, zip(*runs, strict=True))
    print(f"jaxlin {ours:.2f} s, scikit-learn {theirs:.2f} s: {ours / theirs:.2f} times as long")
    print(f"A later call with new values takes {1000 * later_call():.2f} ms")


if __name__ == "__main__":
    main()
