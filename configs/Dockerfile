# From the repository's root:
#
#     scripts/package && docker build -f configs/Dockerfile -t proofbay:0.2.0 dist/packages
#
# The NVIDIA container toolkit brings the driver's library, which is all that the backend needs.
FROM debian:trixie-slim

# The host's archive includes proofbay-witness, which runs the wasm of circom circuits.
ADD proofbay-[0-9]*.tar.gz proofbay-cuda-*.tar.gz /opt/
ENV PATH=/opt/proofbay/bin:$PATH \
    PROOFBAY_CACHE=/var/cache/proofbay \
    STATE_DIRECTORY=/var/lib/proofbay \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN useradd --uid 10001 proofbay && install -d -o proofbay /var/cache/proofbay /var/lib/proofbay

USER 10001
EXPOSE 9820 9821
# Healthy means that every served kind is ready, and reading a key can take minutes.
HEALTHCHECK --start-period=10m CMD ["proofbay", "status"]
ENTRYPOINT ["proofbay"]
CMD ["serve", "--listen", "0.0.0.0:9820"]
