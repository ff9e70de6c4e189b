"""Runs a command under Debian 12's kernel, in QEMU, on a read-only view of this machine's files.

The guest is emulated in software and has no network device.
"""

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
KERNEL = CHECKOUT / "build" / "kernel"
# One CPU runs. A count that is no power of two makes the verifier check a harder bound.
POSSIBLE_CPUS = 6
# With a power of two, clang bounds the number of the CPU in another way.
MANY_CPUS = 16
TICK_NS = 4_000_000

# Each comes after those that it needs.
_MODULES = (
    *("virtio_ring", "virtio", "virtio_pci_legacy_dev", "virtio_pci_modern_dev", "virtio_pci"),
    *("netfs", "fscache", "9pnet", "9pnet_virtio", "9p", "veth", "llc", "stp", "bridge", "tun"),
    *("inet_diag", "tcp_diag", "sch_ingress", "cls_flower", "cls_bpf", "act_gact"),
)
# Hardening that costs the emulator time, and changes nothing that the verifier decides.
_UNHARDENED = "mitigations=off init_on_alloc=0 hardened_usercopy=off randomize_kstack_offset=off"
_INIT = """#!/busybox sh
export PATH={path} TMPDIR=/run HOME=/run
for module in {modules}; do /busybox insmod /$module.ko; done
/busybox mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 host /host
/busybox mount -t proc proc /host/proc
/busybox mount -t sysfs sysfs /host/sys
/busybox mount -t devtmpfs devtmpfs /host/dev
/busybox mount -t tmpfs tmpfs /host/run
/busybox chroot /host /usr/bin/env --chdir={checkout} {command}
echo "exit status $?"
/busybox reboot -f
"""


def run(command: Sequence[str], scratch: Path, seconds: int) -> str:
    """Returns the console, whose last words are the command's `exit status N`."""
    images = list(KERNEL.glob("boot/vmlinuz-6.1.*"))
    assert images, f"{KERNEL} has no 6.1 kernel; run: make build/kernel"
    qemu = [
        # The suite lasts at least as long as the guest, which therefore gets most of one core.
        *("nice", "--adjustment=-7"),
        *("qemu-system-x86_64", "-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"),
        *("-accel", "tcg,thread=single", "-cpu", "Nehalem", "-smp", f"1,maxcpus={POSSIBLE_CPUS}"),
        *("-m", "2G", "-serial", "stdio"),
        *("-kernel", str(images[0]), "-initrd", str(_initramfs(command, scratch))),
        *("-append", f"console=ttyS0 loglevel=3 panic=-1 {_UNHARDENED}"),
        *("-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"),
    ]
    result = subprocess.run(qemu, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds)
    return (result.stdout + result.stderr).decode(errors="replace")


def _initramfs(command: Sequence[str], scratch: Path) -> Path:
    root = scratch / "root"
    (root / "host").mkdir(parents=True)
    shutil.copy("/bin/busybox", root)
    modules = {path.stem: path for path in KERNEL.rglob("*.ko")}
    for name in _MODULES:
        shutil.copy(modules[name], root)
    init = _INIT.format(
        path=shlex.quote(os.environ["PATH"]),
        modules=" ".join(_MODULES),
        checkout=shlex.quote(str(CHECKOUT)),
        command=shlex.join(command),
    )
    (root / "init").write_text(init)
    (root / "init").chmod(0o755)
    names = "\n".join(os.listdir(root)).encode()
    archive = subprocess.check_output(
        ["busybox", "cpio", "-o", "-H", "newc"], input=names, cwd=root
    )
    (scratch / "initramfs").write_bytes(archive)
    return scratch / "initramfs"
