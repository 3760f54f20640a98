package guard

/*
#include <libproc.h>
#include <mach/mach.h>
#include <sys/sysctl.h>

// Bytes that are neither free, purgeable nor cached files, or -1. The count of revision 1 is asked for, because the
// structure grows with each macOS and an older kernel refuses a newer count.
static int64_t used_bytes(int64_t *compressor) {
	vm_statistics64_data_t vm = {0};
	mach_msg_type_number_t count = HOST_VM_INFO64_REV1_COUNT;
	mach_port_t host = mach_host_self();
	kern_return_t status = host_statistics64(host, HOST_VM_INFO64, (host_info64_t)&vm, &count);
	mach_port_deallocate(mach_task_self(), host);
	if (status != KERN_SUCCESS) return -1;
	*compressor = (int64_t)vm.compressor_page_count * (int64_t)vm_kernel_page_size;
	int64_t pages = (int64_t)vm.active_count + vm.inactive_count + vm.speculative_count + vm.wire_count +
		vm.compressor_page_count - vm.purgeable_count - vm.external_page_count;
	return pages * (int64_t)vm_kernel_page_size;
}

static int64_t swap_bytes(void) {
	struct xsw_usage swap;
	size_t size = sizeof swap;
	return sysctlbyname("vm.swapusage", &swap, &size, NULL, 0) == 0 ? (int64_t)swap.xsu_used : -1;
}

static int read_usage(int pid, struct rusage_info_v4 *usage) {
	return proc_pid_rusage(pid, RUSAGE_INFO_V4, (rusage_info_t *)usage);
}
*/
import "C"

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// ReadMemory measures the machine's memory.
func ReadMemory() (Memory, error) {
	total, err := unix.SysctlUint64("hw.memsize")
	if err != nil {
		return Memory{}, fmt.Errorf("reading hw.memsize: %w", err)
	}
	var compressor C.int64_t
	used := int64(C.used_bytes(&compressor))
	if used < 0 {
		return Memory{}, errors.New("macOS gave no memory statistics")
	}
	memory := Memory{Total: int64(total), Available: max(int64(total)-used, 0), Compressor: new(int64(compressor))}
	memory.GPULimit = gpuLimit(memory.Total)
	if swap := int64(C.swap_bytes()); swap >= 0 {
		memory.Swap = &swap
	}
	if level, err := unix.SysctlUint32("kern.memorystatus_vm_pressure_level"); err == nil {
		memory.Pressure = map[uint32]Pressure{1: Normal, 2: Warning, 4: Critical}[level]
	}
	return memory, nil
}

// gpuLimit is what root has set, or else the least that macOS is reported to recommend for a machine of this size.
func gpuLimit(total int64) int64 {
	if set, err := unix.SysctlUint32("iogpu.wired_limit_mb"); err == nil && set > 0 {
		return int64(set) * mebibyte
	}
	if total <= 36*gibibyte {
		return total / 3 * 2
	}
	return total / 4 * 3
}

// ReadFootprint measures a process's physical footprint, which unlike its resident size includes Metal's buffers.
func ReadFootprint(pid int) (Footprint, error) {
	var usage C.struct_rusage_info_v4
	if status, err := C.read_usage(C.int(pid), &usage); status != 0 {
		return Footprint{}, fmt.Errorf("reading the footprint of process %d: %w", pid, err)
	}
	return Footprint{Now: int64(usage.ri_phys_footprint), Peak: int64(usage.ri_lifetime_max_phys_footprint)}, nil
}
