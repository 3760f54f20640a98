package metal

import (
	"encoding/json"
	"maps"
	"testing"
)

// The names and shapes are those that MLX's own launcher writes.
func TestHostsBecomeMLXsVariables(t *testing.T) {
	addresses := []string{"10.0.0.1:7585", "10.0.0.2:7585"}
	devices := []json.RawMessage{[]byte(`[null, "rdma_en2"]`), []byte(`["rdma_en3", null]`)}
	for name, want := range map[string]struct {
		backend, contents string
		variables         map[string]string
	}{
		"ring": {"ring", `[["10.0.0.1:7585"],["10.0.0.2:7585"]]`, map[string]string{"MLX_RANK": "1", "MLX_HOSTFILE": "file"}},
		"jaccl": {"jaccl", `[[null,"rdma_en2"],["rdma_en3",null]]`,
			map[string]string{"MLX_RANK": "1", "MLX_IBV_DEVICES": "file", "MLX_JACCL_COORDINATOR": "10.0.0.1:7585"}},
		"jaccl-ring": {"jaccl", `[[null,"rdma_en2"],["rdma_en3",null]]`,
			map[string]string{"MLX_RANK": "1", "MLX_IBV_DEVICES": "file", "MLX_JACCL_COORDINATOR": "10.0.0.1:7585", "MLX_JACCL_RING": "1"}},
	} {
		backend, variables, contents, err := Hosts{name, addresses, devices}.environment(1, "file")
		if err != nil || backend != want.backend || string(contents) != want.contents || !maps.Equal(variables, want.variables) {
			t.Errorf("%s gives %s, %v, %s and %v", name, backend, variables, contents, err)
		}
	}
}
