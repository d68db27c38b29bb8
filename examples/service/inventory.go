package main

import (
	"context"
	"errors"

	"github.com/reentrant/reentrant"
)

var errSoldOut = errors.New("sold out")

// An inventory is the service layer.
type inventory struct {
	locks *reentrant.Client
	stock repository
}

// reserve locks so that its read and its write are one step.
func (i inventory) reserve(ctx context.Context, sku string) error {
	return i.locks.Do(ctx, lockName(sku), func(ctx context.Context) error {
		units, err := i.stock.units(ctx, sku)
		if err != nil {
			return err
		}
		if units == 0 {
			return errSoldOut
		}
		return i.stock.setUnits(ctx, sku, units-1)
	})
}
