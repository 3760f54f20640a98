package main

import (
	"context"
	"fmt"
	"slices"

	"sluice/app/backend"
)

// reuse returns the model that was imported from a request's source, or else gives the request a name that is free.
func reuse(ctx context.Context, b *backend.Backend, request *backend.ImportRequest) (*backend.ModelInfo, error) {
	if model, err := b.ImportedFrom(request.Source); model != nil || err != nil {
		return model, err
	}
	models, err := b.Models()
	if err != nil || len(models) == 0 {
		return nil, err
	}
	preview, err := b.Preview(ctx, *request)
	if err != nil {
		return nil, err
	}
	request.Name = preview.Name
	for n := 2; slices.ContainsFunc(models, func(model backend.Model) bool { return model.Name == request.Name }); n++ {
		request.Name = fmt.Sprintf("%s-%d", preview.Name, n)
	}
	return nil, nil
}
