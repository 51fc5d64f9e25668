# One image for every service. From the repository's root:
#   docker build --file deploy/Dockerfile --tag tollway:0.1.0 .
# scripts/image builds it with buildah, and runs a service from it.
# BASE needs a shell, Python 3.11 or later with venv, and Debian's ca-certificates.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
# For a mirror of PyPI. Behind a private authority, pass the whole bundle as the secret "ca".
ARG PIP_INDEX_URL
ARG UV_DEFAULT_INDEX
# The clients of signers, apart by commas: pkcs11, awskms, gcpkms, vault.
ARG EXTRAS
ENV PIP_CERT=/etc/ssl/certs/ca-certificates.crt SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
# Debian's own Python takes no packages outside a virtual environment.
RUN --mount=type=secret,id=ca,target=/etc/ssl/certs/ca-certificates.crt \
    python3 -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir uv
ENV PATH=$PATH:/opt/uv/bin
WORKDIR /source
COPY pyproject.toml requirements.lock README.md ./
COPY services services
# As a constraint the lock pins what the services need, and brings none of the development tools.
# The root file system is read-only at run time, so the bytecode is made now.
RUN --mount=type=secret,id=ca,target=/etc/ssl/certs/ca-certificates.crt \
    uv venv --python python3 /opt/tollway && \
    uv pip install --python /opt/tollway --no-cache --compile-bytecode --constraint requirements.lock \
    ".${EXTRAS:+[$EXTRAS]}"

FROM ${BASE}
# Some bases ship the standard library without bytecode.
RUN python3 -m compileall -q -x 'site-packages|/tests?/' \
    "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /opt/tollway /opt/tollway
ENV PATH=/opt/tollway/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
EXPOSE 8402 8403 9402
ENTRYPOINT ["tollway"]
CMD ["--help"]
