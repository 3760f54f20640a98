// Package mlx is a thin binding of the mlx-c functions that the MLX backend uses. Run build/mlx/setup before building.
//
// A [Graph] makes arrays on one stream of the calling thread, so its goroutine must stay locked to that thread. Arrays
// are lazy: an operation only adds a node, and nothing runs before [Graph.Submit] or [Graph.Bytes].
//
// An [Array] is a counted reference, and a node holds references to its inputs. The references that operations return
// belong to the innermost [Graph.Scope]; [Graph.Hold] makes one that lives until [Graph.Drop]. MLX frees a buffer, or
// updates it in place, only when no other reference is left, so leave a scope before submitting its work.
//
// A failed operation returns the zero Array, on which later ones fail too. [Graph.Err] reports the first failure.
package mlx
