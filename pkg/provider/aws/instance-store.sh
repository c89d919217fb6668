#!/bin/bash
set -o errexit -o nounset -o pipefail

# Keep pods' and containers' files on the instance-store disks.
mapfile -t store_disks < <(lsblk -dnpo NAME,MODEL | awk '/Amazon EC2 NVMe Instance Storage/ {print $1}')
store=/mnt/instance-store
if ((${#store_disks[@]} > 0)) && ! mountpoint -q $store; then
  store_device=${store_disks[0]}
  if ((${#store_disks[@]} > 1)); then
    store_device=/dev/md/instance-store
    mdadm --create $store_device --run --level=0 --raid-devices=${#store_disks[@]} "${store_disks[@]}"
  fi
  mkfs.ext4 -q -F -m 0 -L instance-store "$store_device"
  mkdir -p $store
  mount "$store_device" $store
  echo "LABEL=instance-store $store ext4 noatime,nofail 0 0" >>/etc/fstab
  for dir in @FOLDERS@; do
    mkdir -p $dir $store$dir
    cp -a $dir/. $store$dir
    mount --bind $store$dir $dir
    echo "$store$dir $dir none bind,nofail 0 0" >>/etc/fstab
  done
#@AFTER_MOUNTS@
fi

