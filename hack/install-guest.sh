#!/bin/sh
# Installs what "make e2e-long" needs beyond the lab's servers, and prints the folder that holds it: QEMU, a kernel and a root file
# system from Debian's packages, the kubelet and runc from conda-forge, and containerd from its Go module.
#
# usage: LAB_GUEST=$(hack/install-guest.sh)
#
# It runs on Debian for amd64, and changes nothing outside the lab's cache folder. LAB_CACHE is as in install-lab.sh.
set -eu

debian=bookworm
kubernetes=1.34.3
runc=1.4.1
containerd=v2.3.6
# Any change to this script makes a new guest.
prefix=${LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/kops-karpenter}/guest-$(cksum <"$0" | cut -d' ' -f1)
work=$prefix/work
PATH=$prefix/host/usr/bin:$PATH:/usr/sbin:/sbin

# host_tools unpacks QEMU and mmdebstrap, with those of their libraries that this machine lacks.
host_tools() {
  mkdir -p "$work/lists/partial" "$work/archives/partial"
  set -- -qq -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work" -o Debug::NoLocking=true -o APT::Sandbox::User=root
  apt-get "$@" update
  apt-get "$@" install --download-only --reinstall --no-install-recommends qemu-system-x86 qemu-system-data seabios mmdebstrap
  for package in "$work"/archives/*.deb; do
    dpkg-deb --extract "$package" "$prefix/host"
  done
  cat >"$prefix/qemu" <<'END'
#!/bin/sh
host=$(dirname "$0")/host
LD_LIBRARY_PATH=$host/usr/lib/x86_64-linux-gnu:$host/lib/x86_64-linux-gnu QEMU_MODULE_DIR=$host/usr/lib/x86_64-linux-gnu/qemu \
  exec "$host/usr/bin/qemu-system-x86_64" -L "$host/usr/share/qemu" -L "$host/usr/share/seabios" "$@"
END
  chmod +x "$prefix/qemu"
}

# image makes a Debian with cloud-init and the packages that nodeup would install. Emulation is slow, so it starts little else.
image() {
  mkdir -p "$work/root"
  # The kernel has the drivers for its root device built in.
  INITRD=No mmdebstrap --quiet --variant=apt \
    --include=linux-image-cloud-amd64,systemd-sysv,dbus,cloud-init,openssh-server,sudo,curl,xz-utils,iproute2,iptables,logrotate,e2fsprogs \
    --include=busybox-static,containernetworking-plugins "$debian" "$work/root.tar"
  fakeroot sh -es "$work" "$prefix" <<'END'
cd "$1/root"
tar -xf ../root.tar
cp boot/vmlinuz-* "$2/vmlinuz"
cp usr/bin/busybox ../busybox
tar -czf "$2/files/cni-plugins.tgz" -C usr/lib/cni ptp host-local loopback
rm -r usr/lib/cni boot/* etc/ssh/ssh_host_*
# conda-forge's runc needs a newer libseccomp than Debian's.
cp ../conda/lib/libseccomp.so.2 usr/lib/x86_64-linux-gnu/libseccomp.so.2
: >etc/resolv.conf
echo '127.0.0.1 localhost' >etc/hosts
for unit in cloud-init-local.service systemd-udevd.service systemd-udev-trigger.service systemd-udevd-control.socket \
  systemd-udevd-kernel.socket getty.target timers.target e2scrub_reap.service; do
  ln -sf /dev/null "etc/systemd/system/$unit"
done
# nodeup reloads systemd a dozen times, and each time runs every generator. One of them would have turned cloud-init on.
rm usr/lib/systemd/system-generators/*
ln -s /usr/lib/systemd/system/cloud-init.target etc/systemd/system/multi-user.target.wants/
cat >etc/systemd/system/network.service <<'UNIT'
[Unit]
Description=The addresses of QEMU's user network
DefaultDependencies=no
Before=cloud-init.service
[Service]
Type=oneshot
ExecStart=sh -ec 'modprobe -a virtio_pci virtio_net; ip link set eth0 up; ip address add 10.0.2.15/24 dev eth0; ip route add default via 10.0.2.2'
UNIT
ln -s ../network.service etc/systemd/system/multi-user.target.wants/
cat >etc/cloud/cloud.cfg.d/99-lab.cfg <<'CONFIG'
datasource_list: [Ec2]
network: {config: disabled}
ssh_genkeytypes: [ed25519]
cloud_init_modules: [bootcmd, write-files, resizefs, set_hostname, users-groups, ssh]
cloud_config_modules: [runcmd]
cloud_final_modules: [scripts-user]
CONFIG
mke2fs -q -t ext4 -d . "$2/root.img" 2G
END
}

# binaries fetches what nodeup downloads, in the form of each project's releases.
binaries() {
  mkdir -p "$prefix/files"
  micromamba create --yes --quiet --prefix "$work/conda" --override-channels --channel conda-forge "kubernetes-node=$kubernetes" "runc=$runc"
  cp "$work/conda/bin/kubelet" "$work/conda/bin/runc" "$prefix/files/"
  module=github.com/containerd/containerd/v2
  GOBIN=$work/bin go install -ldflags=-s -tags=no_btrfs,no_devmapper,no_zfs \
    "$module/cmd/containerd@$containerd" "$module/cmd/containerd-shim-runc-v2@$containerd"
  tar -czf "$prefix/files/containerd.tar.gz" -C "$work" bin
}

# layer makes the files of every container image: a program that waits, under the name by which nodeup starts kube-proxy.
layer() {
  printf '#!/busybox sh\ntrap exit TERM\n/busybox sleep 1d &\nwait\n' >"$work/go-runner"
  chmod +x "$work/go-runner"
  tar -cf "$prefix/layer.tar" --owner=0 --group=0 --mode=755 -C "$work" busybox go-runner
}

# The marker is written last, so an interrupted installation starts again.
if [ ! -e "$prefix/installed" ]; then
  for program in apt-get fakeroot mke2fs micromamba go xz; do
    command -v "$program" >/dev/null || { echo "Installing the guest takes $program, which is not on the PATH." >&2; exit 1; }
  done
  rm -rf "$prefix"
  { host_tools; binaries; image; layer; } >&2
  rm -rf "$work"
  touch "$prefix/installed"
fi
echo "$prefix"
