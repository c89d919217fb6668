#!/bin/sh
# Installs the lab's servers from conda-forge, unless they are on the PATH, and prints a PATH that has them.
#
# usage: PATH=$(hack/install-lab.sh)
#
# LAB_CACHE names the folder to install into. The default is kops-karpenter in the user's cache folder.
set -eu

moto=5.1.22
kubernetes=1.34.3
prefix=${LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/kops-karpenter}/lab-$moto-$kubernetes

missing=
for program in etcd kube-apiserver kube-controller-manager kube-scheduler moto_server; do
  command -v "$program" >/dev/null || missing="$missing $program"
done
if [ -z "$missing" ]; then
  echo "$PATH"
  exit
fi

# The marker is written last, so an interrupted installation starts again.
if [ ! -e "$prefix/installed" ]; then
  if ! command -v micromamba >/dev/null; then
    echo "The lab lacks:$missing. Put them on the PATH, or install micromamba and run this again." >&2
    exit 1
  fi
  rm -rf "$prefix"
  mkdir -p "$(dirname "$prefix")"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    "moto=$moto" etcd "kubernetes-server=$kubernetes" >&2
  touch "$prefix/installed"
fi
echo "$PATH:$prefix/bin"
