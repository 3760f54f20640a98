//go:build cgo

package metal

import (
	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

// Probe reports which MLX is loaded, or why it cannot be used. Any goroutine may call it.
func Probe() (Info, error) {
	version, device, err := mlx.Probe()
	if err != nil {
		return Info{}, err
	}
	return Info{Version: version, Device: string(device), Binding: mlx.Binding}, nil
}

// Opener returns the opener of backends on MLX's best device.
func Opener(options Options) tensor.Opener {
	return func(embedding tensor.Format) (tensor.Backend, error) {
		_, device, err := mlx.Probe()
		if err != nil {
			return nil, err
		}
		g, err := mlx.NewGraph(device)
		if err != nil {
			return nil, err
		}
		b := &backend{
			profile: newProfile(device, embedding, options),
			g:       g,
			queue:   queue{g: g},
			staging: staging{g: g},
			scalars: map[float32]mlx.Array{},
			periods: map[*tensor.Rotary]mlx.Array{},
		}
		g.LimitCache(b.cacheBytes)
		if device == mlx.Metal {
			g.Wire()
		}
		if device != mlx.CPU && !options.NoCompile { // on the CPU, MLX would run a C++ compiler
			g.CompileSwiGLU()
		}
		if err := g.Err(); err != nil {
			b.Close()
			return nil, err
		}
		return b, nil
	}
}

// profile is all that differs between devices. It alone sets the costs.
type profile struct {
	device      mlx.Device
	embedding   tensor.Format
	dtype       tensor.DType // of activations, states, plain weights and scales
	upload      bool         // weights and slots are filled by slice updates, not through the data pointer
	chunkTokens int
	cacheBytes  int64 // freed buffers that MLX may keep for reuse
}

func newProfile(device mlx.Device, embedding tensor.Format, options Options) profile {
	p := profile{
		device: device, embedding: embedding, dtype: embedding.DType,
		upload: options.CopySlots || device == mlx.CUDA,
		// Enough tokens to fill the tiles of each expert, and far fewer pairs than the 32,768 that M5 once got wrong.
		chunkTokens: 512, cacheBytes: 64 << 20,
	}
	if device == mlx.CPU {
		p.dtype, p.chunkTokens, p.cacheBytes = tensor.F32, 128, 4<<20
	}
	return p
}

// element returns MLX's name for the activation type.
func (p profile) element() mlx.DType {
	switch p.dtype {
	case tensor.BF16:
		return mlx.BFloat16
	case tensor.F16:
		return mlx.Float16
	default:
		return mlx.Float32
	}
}

// ChunkTokens implements [tensor.Backend].
func (p profile) ChunkTokens() int { return p.chunkTokens }

type backend struct {
	pending
	profile
	g       *mlx.Graph
	queue   queue
	staging staging

	// Constants, made at first use and held until Close.
	scalars map[float32]mlx.Array
	periods map[*tensor.Rotary]mlx.Array
	pairs   pairTable

	onGather func(gather) // lets tests see the shapes that pick kernels
}

func (b *backend) Name() string { return "mlx" }

func (b *backend) ReleaseScratch() {
	b.queue.drain()
	b.staging.release()
	b.g.ClearCache()
}

func (b *backend) Close() {
	b.queue.drain()
	for _, a := range b.scalars {
		b.g.Drop(&a)
	}
	for _, a := range b.periods {
		b.g.Drop(&a)
	}
	b.pairs.free(b.g)
	b.ReleaseScratch()
	b.g.Close()
}

// constant returns the array that table holds for key, after making it if there is none.
func constant[K comparable](g *mlx.Graph, table map[K]mlx.Array, key K, build func() mlx.Array) mlx.Array {
	a := table[key]
	if !a.Valid() {
		g.Set(&a, build)
		table[key] = a
	}
	return a
}
