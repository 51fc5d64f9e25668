# One image for every service. From the repository's root:
#   docker build --file deploy/Dockerfile --tag tollway:0.1.0 .
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
RUN pip install --no-cache-dir uv
WORKDIR /source
COPY pyproject.toml requirements.lock README.md ./
COPY services services
# As a constraint the lock pins what the services need, and brings none of the development tools.
# The root file system is read-only at run time, so the bytecode is made now.
RUN uv venv --python python3 /opt/tollway && \
    uv pip install --python /opt/tollway --compile-bytecode --constraint requirements.lock .

FROM ${BASE}
# The base image ships the standard library without bytecode.
RUN python3 -m compileall -q -x site-packages /usr/local/lib
COPY --from=build /opt/tollway /opt/tollway
ENV PATH=/opt/tollway/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
EXPOSE 8402 8403 9402
ENTRYPOINT ["tollway"]
CMD ["--help"]
