#!/bin/sh
# Installs MinIO's client from conda-forge into FOLDER/mc. It makes the users that try the policies.
[ -x "$1/mc/bin/mc" ] && exit 0
for installer in micromamba mamba conda; do
    command -v "$installer" >/dev/null &&
        exec "$installer" create --quiet --yes --prefix "$PWD/$1/mc" \
            --override-channels --channel conda-forge minio-client
done
echo "MinIO's client could not be installed (that takes micromamba, mamba or conda)." >&2
exit 1
