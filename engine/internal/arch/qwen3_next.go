package arch

import "sluice/engine/internal/layers"

// qwen3Next is Qwen3-Next and Coder-Next: Qwen3.5, but for the layout of the delta nets' projections.
func qwen3Next(config []byte) (*layers.Decoder, error) {
	c := newHybridMoE(512, 10)
	if err := c.read(config, &c); err != nil {
		return nil, err
	}
	c.delta.ByKeyHead = true
	return c.decoder(c.fill), nil
}
