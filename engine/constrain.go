package engine

import (
	"context"

	"sluice/engine/internal/chat"
)

// constraintStep is how much room a constraint is given at a time. It grows as its reply reaches new states.
const constraintStep = 8 * mebibyte

// chooseGuide keeps the session's guide, and its room, only while one request after another needs it.
func (r *reply) chooseGuide() {
	if chat.Constrains(r.request) {
		r.guideBytes = r.model.codec.GuideBytes() + constraintStep
	} else {
		r.dropGuide()
	}
}

func (s *Session) dropGuide() {
	if s.guideBytes = 0; s.guide != nil {
		s.guide.Close()
		s.guide = nil
	}
}

// constrain compiles what the request asks of its reply, if anything.
func (r *reply) constrain(ctx context.Context, prompt []int32) (err error) {
	if r.guideBytes == 0 {
		return nil
	}
	if r.guide == nil {
		if r.guide, err = r.model.codec.NewGuide(); err != nil {
			return err
		}
	}
	if r.constraint, err = r.guide.Constrain(r.request, prompt); err != nil {
		return err
	}
	return r.holdConstraint(ctx)
}

// holdConstraint keeps the constraint's room ahead of its growth.
func (r *reply) holdConstraint(ctx context.Context) error {
	if r.constraint == nil || r.guide.Held+r.constraint.Held+constraintStep/2 <= r.guideBytes {
		return nil
	}
	r.guideBytes = r.guide.Held + r.constraint.Held + constraintStep
	return r.holdText(ctx, r.request.TextBytes())
}

// endConstraint leaves the guide the room that it holds, if it was made.
func (r *reply) endConstraint() {
	if r.constraint != nil {
		r.constraint.Close()
	}
	if r.guideBytes = 0; r.guide != nil {
		r.guideBytes = r.guide.Held
	}
}
