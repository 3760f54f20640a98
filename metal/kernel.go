//go:build cgo

package metal

import (
	"fmt"

	"sluice/metal/internal/mlx"
)

// lanes is the number of threads that share a LANE_SUM or a LANE_MAX: a SIMD group on Metal, and a warp on CUDA.
const lanes = 32

// A kernel's body, in kernels/, is C++ that both GPUs take. It indexes its inputs and takes no pointer to them, since
// Metal's address spaces differ by their size. A dialect supplies the macros that it uses, and its place in the grid.
var dialects = map[mlx.Device]struct{ header, opening string }{
	mlx.Metal: {
		header: `
#define EXP(v) metal::precise::exp(v)
#define LOG1P(v) log1p(v)
#define RSQRT(v) metal::precise::rsqrt(v)
#define SIN(v) metal::precise::sin(v)
#define COS(v) metal::precise::cos(v)
#define FMA(a, b, c) metal::fma(a, b, c)
#define LANE_SUM(v) metal::simd_sum(v)
#define LANE_MAX(v) metal::simd_max(v)
`,
		opening: `
const int grid_x = int(thread_position_in_grid.x);
const int grid_y = int(thread_position_in_grid.y);
const int grid_z = int(thread_position_in_grid.z);
`,
	},
	mlx.CUDA: {
		header: `
#define EXP(v) ::expf(v)
#define LOG1P(v) ::log1pf(v)
#define RSQRT(v) ::rsqrtf(v)
#define SIN(v) ::sinf(v)
#define COS(v) ::cosf(v)
#define FMA(a, b, c) ::fmaf(a, b, c)
__device__ inline float LANE_SUM(float v) {
    for (int distance = 16; distance > 0; distance /= 2) v += __shfl_xor_sync(0xffffffffu, v, distance);
    return v;
}
__device__ inline float LANE_MAX(float v) {
    for (int distance = 16; distance > 0; distance /= 2) v = ::fmaxf(v, __shfl_xor_sync(0xffffffffu, v, distance));
    return v;
}
`,
		opening: `
const int grid_x = blockIdx.x * blockDim.x + threadIdx.x;
const int grid_y = blockIdx.y * blockDim.y + threadIdx.y;
const int grid_z = blockIdx.z * blockDim.z + threadIdx.z;
`,
	},
}

// size is a constant of a kernel's body.
type size struct {
	name  string
	value int
}

// flag is a size of 1 or 0.
func flag(name string, set bool) size {
	if set {
		return size{name, 1}
	}
	return size{name, 0}
}

// sourceFor completes a kernel for a device and some sizes.
func sourceFor(device mlx.Device, source mlx.Source, sizes ...size) mlx.Source {
	opening := dialects[device].opening
	for _, s := range sizes {
		source.Name += fmt.Sprint("_", s.value)
		opening += fmt.Sprintf("constexpr int %s = %d;\n", s.name, s.value)
	}
	source.Header, source.Body = dialects[device].header, opening+source.Body
	return source
}

// kernel returns the kernel for some sizes, after making it if there is none.
func (b *backend) kernel(shape any, source func() mlx.Source) *mlx.Kernel {
	if b.kernels[shape] == nil {
		b.kernels[shape] = b.g.NewKernel(source())
	}
	return b.kernels[shape]
}
