package mlx

// pipe is for CUDA, which a Mac does not have.
type pipe struct{}

func (*pipe) send(*Graph, []byte, DType, []int) Array { panic("mlx: there is no CUDA on macOS") }

func (*pipe) close(*Graph) {}
