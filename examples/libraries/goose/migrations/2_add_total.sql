-- +goose Up
ALTER TABLE orders ADD COLUMN total BIGINT;
