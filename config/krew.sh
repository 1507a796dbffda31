#!/bin/sh
# Prints the krew manifest for the archives in this folder. Usage: krew.sh VERSION HOMEPAGE DOWNLOADS
set -eu
cat <<END
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: decant
spec:
  version: v$1
  homepage: $2
  shortDescription: Drain, remove and roll nodes
  description: The command line of decant, a controller that takes nodes out of service.
  platforms:
END
for archive in "decant-$1"-*.tar.gz; do
  case $archive in *-darwin*) os=darwin ;; *) os=linux ;; esac
  case $archive in *-aarch64-*) arch=arm64 ;; *) arch=amd64 ;; esac
  sum=$(${SHA256:-sha256sum} "$archive")
  cat <<END
    - selector: {matchLabels: {os: $os, arch: $arch}}
      uri: $3/$archive
      sha256: "${sum%% *}"
      bin: decant
END
done
