//go:build cgo

package metal

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"sluice/metal/internal/mlx"
)

func (b *backend) Numerics() string {
	return fmt.Sprintf("%s; %s activations; compiles: %t; %s kernels; chunks of %d",
		b.platform, b.dtype, b.compiles, b.expertKernels(), b.chunkTokens)
}

// platform names what decides MLX's bits in this process.
func platform(g *mlx.Graph, version string, device mlx.Device) string {
	system, err := shaderCompiler()
	if err != nil {
		g.Fail(fmt.Errorf("reading the version of the system: %w", err))
	}
	// Several of MLX's variables pick kernels, and each version has more, so all of them count.
	settings := slices.DeleteFunc(os.Environ(), func(setting string) bool {
		return !strings.HasPrefix(setting, "MLX_") && !strings.HasPrefix(setting, "NVIDIA_TF32_OVERRIDE=")
	})
	slices.Sort(settings)
	return fmt.Sprintf("MLX %s (%s) on %s (%s)%s; %q", version, mlx.Build, device, g.Chip(), system, settings)
}
