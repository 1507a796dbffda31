# `make image` builds the static binary, and puts it, the licence and the system's root certificates in the context.
FROM scratch
LABEL org.opencontainers.image.title=decant org.opencontainers.image.licenses=Apache-2.0
COPY decant LICENSE /
COPY ca-certificates.crt /etc/ssl/certs/
# A number, because a kubelet cannot check runAsNonRoot against a name.
USER 65532:65532
ENTRYPOINT ["/decant"]
CMD ["run"]
