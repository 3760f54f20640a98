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
		version, device, err := mlx.Probe()
		if err != nil {
			return nil, err
		}
		g, err := mlx.NewGraph(device)
		if err != nil {
			return nil, err
		}
		b := &backend{
			profile:   newProfile(device, embedding, options),
			g:         g,
			queue:     queue{g: g},
			staging:   staging{g: g},
			constants: map[any]mlx.Array{},
			functions: map[formula]*mlx.Function{},
			kernels:   map[any]*mlx.Kernel{},
		}
		b.opened, b.platform = b.profile, platform(g, version, device)
		g.LimitCache(b.cacheBytes)
		if device == mlx.Metal {
			g.Wire()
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
	compiles    bool         // formulas are fused, and custom kernels used
	unsorted    bool         // a chunk's pairs stay in router order, however many there are
	chunkTokens int
	slabScores  int   // most attention scores that are held at once
	cacheBytes  int64 // freed buffers that MLX may keep for reuse
}

func newProfile(device mlx.Device, embedding tensor.Format, options Options) profile {
	p := profile{
		device: device, embedding: embedding, dtype: embedding.DType,
		upload:   options.CopySlots || device == mlx.CUDA,
		compiles: !options.NoCompile && device != mlx.CPU, // where MLX would run a C++ compiler
		// Enough tokens to fill the tiles of each expert, and far fewer pairs than the 32,768 that M5 once got wrong.
		chunkTokens: 512, cacheBytes: 64 << 20,
		// Milliseconds of work, beside which the wait that follows is small.
		slabScores: 16 << 20,
	}
	switch device {
	case mlx.CPU:
		p.dtype, p.chunkTokens, p.cacheBytes = tensor.F32, 128, 4<<20
	case mlx.CUDA: // a chunk's buffers: the driver takes back what MLX frees at every wait, and is slow to map it again
		p.cacheBytes = 256 << 20
	}
	return p
}

// element returns MLX's name for the activation type.
func (p profile) element() mlx.DType { return elementOf(p.dtype) }

func elementOf(dtype tensor.DType) mlx.DType {
	switch dtype {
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

// ResumeTokens implements [tensor.Backend]. MLX picks its kernels by the length of a chunk.
func (p profile) ResumeTokens() int { return p.chunkTokens }

type backend struct {
	profile
	opened   profile // before any tuning
	platform string  // the part of Numerics that is not in the profile
	g        *mlx.Graph
	queue    queue
	staging  staging
	watch    *watch // nil unless activations are being measured

	// Made at first use, and held until Close.
	constants map[any]mlx.Array
	functions map[formula]*mlx.Function
	kernels   map[any]*mlx.Kernel // by the sizes in their source
	pairs     pairTable
	position  mirror // of the latest single token
	noted     []*choices
	phases    [2]phase // the latest for new tokens, and for a bound's first tokens

	onGather func(gather) // lets tests see the shapes that pick kernels
}

func (b *backend) Name() string { return "mlx" }

func (b *backend) Counts() tensor.Counts {
	return tensor.Counts{Operations: b.g.Operations, Waits: b.g.Waits}
}

func (b *backend) ReleaseScratch() {
	b.queue.drain()
	b.endStretch()
	b.staging.release()
	b.g.ClearCache()
}

func (b *backend) Close() {
	b.queue.drain()
	for _, a := range b.constants {
		b.g.Drop(&a)
	}
	for _, f := range b.functions {
		f.Free()
	}
	for _, k := range b.kernels {
		k.Free()
	}
	for _, c := range b.noted {
		b.g.Drop(&c.array)
	}
	b.pairs.free(b.g)
	b.position.free(b.g)
	for i := range b.phases {
		b.g.Drop(&b.phases[i].periods)
	}
	b.ReleaseScratch()
	b.g.Close()
}

// constant returns the array for a key, after making it if there is none.
func (b *backend) constant(key any, build func() mlx.Array) mlx.Array {
	a := b.constants[key]
	if !a.Valid() {
		b.g.Set(&a, build)
		b.constants[key] = a
	}
	return a
}

// float returns a float32 scalar, which promotes whatever it meets.
func (b *backend) float(v float32) mlx.Array { return mlx.Copy(b.g, []float32{v}, mlx.Float32) }

// number returns a scalar of the activation type.
func (b *backend) number(v float32) mlx.Array {
	memory := make([]byte, 4)
	put(memory, 0, b.dtype, v)
	return mlx.Copy(b.g, memory, b.element())
}

// index returns a scalar of uint32.
func (b *backend) index(n int) mlx.Array { return mlx.Copy(b.g, []uint32{uint32(n)}, mlx.Uint32) }

// now computes what build returns, for a chunk of this many rows, and returns once its intermediates are freed.
func (b *backend) now(rows int, build func() mlx.Array) mlx.Array {
	var held mlx.Array
	b.g.Set(&held, build)
	b.queue.flush(rows, held)
	b.queue.wait()
	return b.g.Adopt(held)
}
