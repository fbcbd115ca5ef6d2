# An image that holds the command and its libraries in /opt/rocm-otel, to copy into any ROCm image.
#
#   docker build --file docker/Dockerfile --tag rocm-otel .

# Its glibc, 2.28, is the oldest that the result runs on.
FROM almalinux:8.10 AS build
RUN dnf install --assumeyes gcc && dnf clean all
COPY --from=rust:1.95.0-slim /usr/local/rustup/toolchains/1.95.0-x86_64-unknown-linux-gnu /opt/rust
ENV PATH=/opt/rust/bin:$PATH
WORKDIR /source
COPY . .
# The libraries end up beside the command, which then needs no copy inside it.
RUN ROCM_OTEL_EMBED= cargo build --release --locked

# It has `cp`, for an init container.
FROM busybox:1.37.0
COPY --from=build /source/target/release/rocm-otel /source/target/release/librocm_otel.so /source/target/release/librocm_otel_sdk.so /opt/rocm-otel/
COPY LICENSE-APACHE LICENSE-MIT /opt/rocm-otel/
USER 65534
