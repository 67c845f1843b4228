#!/bin/sh
# Runs the container tests on Debian's stock kernel, which has cgroup v2 and netem, in a virtual
# machine with no network. Arguments go to pytest. Needs Debian on amd64, and root the first time.
set -eu
cd "$(dirname "$0")/.."

HOST_PACKAGES="qemu-system-x86 debootstrap e2fsprogs python3-venv"
# With systemd and AppArmor, Docker sets containers up as it does on a user's machine.
GUEST_PACKAGES="linux-image-amd64 systemd-sysv dbus apparmor docker.io python3 \
$(sed -n 's/^EMULATION_PACKAGES="\(.*\)"/\1/p' scripts/setup.sh)"

# The guest is this machine's release, so that a venv made here works there.
release=$(. /etc/os-release && echo "$ID $VERSION_CODENAME")
[ "${release% *}" = debian ] || { echo "This needs Debian." >&2; exit 3; }
release=${release#* }
recipe=$(echo "$release $GUEST_PACKAGES" | cat - constraints.txt | sha256sum | cut -c-12)
guest=${XDG_CACHE_HOME:-$HOME/.cache}/testbed/vm-$recipe
sudo=""
[ "$(id -u)" = 0 ] || sudo=sudo

scratch=$(mktemp -d -p /var/tmp)
trap 'rm -rf "$scratch" 2>/dev/null || $sudo rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM

install_host_packages() {
    dpkg-query -W -f '${Status}\n' $HOST_PACKAGES 2>&1 | grep -qv 'ok installed' || return 0
    echo "Installing system packages: $HOST_PACKAGES"
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends $HOST_PACKAGES >/dev/null
}

build_guest() {
    echo "Building $guest with constraints.txt and: $GUEST_PACKAGES"
    root=$scratch/root
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' "Codename: $release" | head -1)
    [ -n "$mirror" ] || { echo "apt knows no Debian mirror. Run apt-get update." >&2; exit 3; }
    # In a namespace of its own, an interrupted debootstrap leaves nothing mounted.
    $sudo unshare --mount debootstrap --variant=minbase \
        --include="$(echo $GUEST_PACKAGES | tr ' ' ,)" "$release" "$root" "$mirror" \
        >"$scratch/log" 2>&1 || { tail "$scratch/log" >&2; exit 3; }
    /usr/bin/python3 -m venv "$scratch/venv"
    "$scratch/venv/bin/pip" install --quiet --requirement constraints.txt
    echo /opt/checkout >"$(echo "$scratch"/venv/lib/*/site-packages)/testbed.pth"
    $sudo mv "$scratch/venv" "$root/opt"
    mkdir -p "$guest"
    $sudo cat "$root"/boot/vmlinuz-* >"$guest/kernel"
    $sudo cat "$root"/boot/initrd.img-* >"$guest/initrd"
    truncate -s 6G "$guest/disk.part"
    $sudo mke2fs -qF -t ext4 -d "$root" "$guest/disk.part"
    mv "$guest/disk.part" "$guest/disk"
}

pack_checkout() {
    git ls-files -z --cached --others --exclude-standard |
        tar -cf "$scratch/input.tar" --null -T - --ignore-failed-read --transform 's,^,checkout/,S'
    printf '%s\n' "$@" >"$scratch/arguments"
    echo "${TESTBED_TEST_PATIENCE:-5}" >"$scratch/patience"
    tar -rf "$scratch/input.tar" -C "$scratch" arguments patience
}

boot() {
    # Software emulation works anywhere. Ray may not start in time on a newer emulated CPU.
    timeout --foreground 1h \
        qemu-system-x86_64 -accel tcg,thread=multi -cpu Nehalem -smp 2 -m 4096 -nic none \
        -nodefaults -display none -no-reboot -serial stdio -serial "file:$scratch/status" \
        -drive "file=$guest/disk,format=raw,if=virtio,snapshot=on" \
        -drive "file=$scratch/input.tar,format=raw,if=virtio" \
        -kernel "$guest/kernel" -initrd "$guest/initrd" \
        -append "root=/dev/vda rw console=ttyS0 quiet loglevel=3 panic=-1 mitigations=off \
            systemd.run=\"tar -xf /dev/vdb -C /opt\" \
            systemd.run=\"sh /opt/checkout/scripts/test-vm-guest.sh\" \
            systemd.run_success_action=poweroff-immediate \
            systemd.run_failure_action=poweroff-immediate" </dev/null
}

# Each cluster takes a minute to start in the guest, so by default there are only a few.
# The jitter test is left out: the slow guest overshoots the 3 ms that it allows.
[ $# -gt 0 ] || set -- tests/containers/test_cluster.py tests/containers/test_changes.py \
    tests/containers/test_whole.py -k "not jitter and not hundredth"

install_host_packages
[ -f "$guest/disk" ] || build_guest
pack_checkout "$@"
boot
status=$(tr -dc 0-9 <"$scratch/status")
[ -n "$status" ] || { echo "The guest stopped before pytest ended." >&2; exit 3; }
exit "$status"
