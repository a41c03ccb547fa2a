#!/bin/sh
# Installs MinIO from conda-forge into FOLDER/s3, if it can. Without it the tests use moto's server.
folder="$1/s3"
if [ -x "$folder/bin/minio" ] || command -v minio >/dev/null; then
    exit 0
fi
for installer in micromamba mamba conda; do
    if command -v "$installer" >/dev/null &&
        "$installer" create --quiet --yes --prefix "$PWD/$folder" \
            --override-channels --channel conda-forge minio-server; then
        exit 0
    fi
done
echo "MinIO could not be installed (that takes micromamba, mamba or conda)." >&2
