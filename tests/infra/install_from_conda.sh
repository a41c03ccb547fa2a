#!/bin/sh
# Installs the conda-forge package PACKAGE into FOLDER: install_from_conda.sh FOLDER PACKAGE
for installer in micromamba mamba conda; do
    command -v "$installer" >/dev/null &&
        exec "$installer" create --quiet --yes --prefix "$1" \
            --override-channels --channel conda-forge "$2"
done
echo "$2 could not be installed (that takes micromamba, mamba or conda)." >&2
exit 1
