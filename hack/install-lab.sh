#!/bin/sh
# Installs the lab's servers from conda-forge, unless they are on the PATH, and prints a PATH that has them.
# With the argument "kubectl" or "actionlint", it does the same for that, and with "terraform" for Terraform and its AWS provider.
#
# usage: PATH=$(hack/install-lab.sh [kubectl|actionlint|terraform])
#
# LAB_CACHE names the folder to install into. The default is kops-karpenter in the user's cache folder.
set -eu

moto=5.1.22
kubernetes=1.34.3
terraform=1.15.5
provider=6.46.0
actionlint=1.7.12
cache=${LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/kops-karpenter}

# provide PROGRAMS FOLDER PACKAGE...
provide() {
  missing=
  for program in $1; do
    command -v "$program" >/dev/null || missing="$missing $program"
  done
  [ -n "$missing" ] || return 0
  prefix=$cache/$2
  shift 2

  # The marker is written last, so an interrupted installation starts again.
  if [ ! -e "$prefix/installed" ]; then
    if ! command -v micromamba >/dev/null; then
      echo "The lab lacks:$missing. Put them on the PATH, or install micromamba and run this again." >&2
      exit 1
    fi
    rm -rf "$prefix"
    mkdir -p "$cache"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
    touch "$prefix/installed"
  fi
  PATH=$PATH:$prefix/bin
}

provide "etcd kube-apiserver kube-controller-manager kube-scheduler moto_server" "lab-$moto-$kubernetes" \
  "moto=$moto" etcd "kubernetes-server=$kubernetes"
if [ "${1-}" = kubectl ]; then
  provide kubectl "kubectl-$kubernetes" "kubernetes-client=$kubernetes"
elif [ "${1-}" = actionlint ]; then
  provide actionlint "actionlint-$actionlint" "actionlint=$actionlint"
elif [ "${1-}" = terraform ]; then
  # A Terraform that is on the PATH already comes without the provider, so this one goes first.
  provide "terraform-provider-aws_v$provider" "terraform-$terraform-$provider" "terraform=$terraform" "terraform-provider-aws=$provider"
  PATH=$prefix/bin:$PATH
fi
echo "$PATH"
