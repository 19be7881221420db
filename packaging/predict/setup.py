"""Builds lingtext-predict: the source of the whole package, with only the dependencies that prediction needs.

The list of packages, their data files and the versions of the dependencies all come from the root's setup.cfg.
"""

import re
import tempfile
from pathlib import Path

from setuptools import setup
from setuptools.config.setupcfg import read_configuration

ROOT = "../.."  # setuptools takes only relative paths
DEPENDENCIES = {
    *("llvmlite", "numba", "numpy", "pyarrow", "safetensors", "scipy"),  # arrays
    *("regex", "sentencepiece", "sentencex", "simplemma"),  # tokens, sentences and lemmas
    *("absl-py", "filelock", "ml_collections", "platformdirs"),  # flags, configs and the cache
    "loky",  # the second process that compiles in a first run
    *("tabulate", "tqdm"),  # tables and progress bars
    *("chardet", "isal", "jinja2", "openpyxl"),  # users' files and HTML pages
    *("requests", "urllib3"),  # published corpora to evaluate on
}
EXTRAS = ("ray", "serve", "syntax")

whole = read_configuration(f"{ROOT}/setup.cfg")
metadata, options = whole["metadata"], whole["options"]
requirements = {re.split(r"[^\w-]", line)[0]: line for line in options["install_requires"]}

# A build folder that outlived the build would put deleted modules into the next wheel.
with tempfile.TemporaryDirectory() as build:
    setup(
        name="lingtext-predict",
        version=metadata["version"],
        description="Predicts, evaluates and explains with trained lingtext models, without JAX or TensorFlow",
        long_description=Path("README.md").read_text("utf-8"),
        long_description_content_type="text/markdown",
        license=metadata["license"],
        classifiers=metadata["classifiers"],
        python_requires=str(options["python_requires"]),
        packages=options["packages"],
        package_dir={package: f"{ROOT}/{folder}" for package, folder in options["package_dir"].items()},
        package_data=options["package_data"],
        install_requires=[requirements[name] for name in sorted(DEPENDENCIES)],
        extras_require={name: options["extras_require"][name] for name in EXTRAS},
        entry_points=options["entry_points"],
        options={"build": {"build_base": build}},
    )
