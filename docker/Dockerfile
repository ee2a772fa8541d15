# Build from the repository's root: docker build -f docker/Dockerfile -t rsc-coordinator .

# The two must be of one Debian release, or the C library may be too old for the programs.
ARG RUST_IMAGE=rust:1.95-slim-bookworm
ARG BASE_IMAGE=debian:bookworm-slim
# `source` compiles. Anything else names an image with prebuilt programs at its root, laid out as in target/dist.
ARG BINARIES=source

# ONBUILD, because a builder without BuildKit also runs the stages that nothing uses.
FROM ${RUST_IMAGE} AS source
ONBUILD COPY . /src
ONBUILD RUN cd /src \
    && cargo build --locked --profile dist -p rsc-coordinator -p rscctl -p rsc-sdk \
        --bins --example sample_consumer --example sample_publisher \
    && cd target/dist \
    && cp --parents rsc-coordinator rscctl examples/sample_consumer examples/sample_publisher / \
    && rm -r /src

FROM ${BINARIES} AS binaries

FROM ${BASE_IMAGE} AS runtime
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && apt-get clean && rm -rf /var/lib/apt/lists/* \
    && useradd --no-log-init --uid 10001 --user-group --home-dir /tmp --shell /usr/sbin/nologin rsc \
    && install -d -o rsc -g rsc -m 700 /var/lib/rsc
COPY --from=binaries /rsc-coordinator /rscctl /usr/local/bin/
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001

FROM runtime AS samples
COPY --from=binaries /examples/sample_consumer /examples/sample_publisher /usr/local/bin/
ENV SAMPLE_LISTEN=0.0.0.0:8080

FROM runtime AS coordinator
ENV RSC_LISTEN=0.0.0.0:8080 RSC_DATA_DIR=/var/lib/rsc
VOLUME /var/lib/rsc
EXPOSE 8080
# Not --ready: some supervisors restart an unhealthy container, which would not bring a quorum back.
HEALTHCHECK --interval=10s --timeout=10s --start-period=30s CMD ["rsc-coordinator", "health"]
ENTRYPOINT ["rsc-coordinator"]
CMD ["serve"]
