package main

import (
	"errors"
	"image/color"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

var (
	chartFormats = []string{"svg", "png"}

	ourColor  = color.RGBA{R: 0x00, G: 0x66, B: 0xcc, A: 0xff}
	peerColor = color.Gray{Y: 0xb4}
)

const (
	panelWidth  vg.Length = 360
	barPitch    vg.Length = 15
	titleHeight vg.Length = 40
	margin      vg.Length = 14
)

func chartFormat(path string) string {
	return strings.ToLower(strings.TrimPrefix(filepath.Ext(path), "."))
}

// drawChart draws a column of panels for each network, and a row for each figure of each workload.
func drawChart(path string, results comparison) error {
	sans := font.Font{Typeface: "Liberation", Variant: "Sans"}
	plot.DefaultFont, plotter.DefaultFont = sans, sans

	type figure struct {
		metric
		better string
	}
	var grid [][]*plot.Plot
	for cells := range slices.Chunk(results.cells, len(results.routes)) {
		figures := []figure{{rate, "higher"}}
		if cells[0].workload.contended() {
			figures = append(figures, figure{p99, "lower"}, figure{fairness, "higher"})
		}
		for _, f := range figures {
			row := make([]*plot.Plot, len(cells))
			for i, c := range cells {
				var err error
				if row[i], err = panel(c, f.metric, f.better); err != nil {
					return err
				}
			}
			grid = append(grid, row)
		}
	}

	tiles := draw.Tiles{
		Rows: len(grid), Cols: len(results.routes), PadX: margin, PadY: margin,
		PadTop: margin, PadLeft: margin, PadRight: margin, PadBottom: 3 * margin,
	}
	panelHeight := titleHeight + margin + barPitch*vg.Length(len(results.contenders))
	width, height := panelWidth*vg.Length(tiles.Cols), panelHeight*vg.Length(tiles.Rows)+3*margin
	image, err := draw.NewFormattedCanvas(width, height, chartFormat(path))
	if err != nil {
		return err
	}
	page := draw.New(image)
	page.SetColor(color.White) // an SVG is transparent, and unreadable on a dark page
	page.Fill(page.Path())
	for y, row := range plot.Align(grid, tiles, page) {
		for x, tile := range row {
			grid[y][x].Draw(tile)
		}
	}
	footnote := text.Style{Color: color.Gray{Y: 0x55}, Font: font.From(sans, 9), Handler: plot.DefaultTextHandler}
	page.FillText(footnote, vg.Point{X: margin, Y: margin / 2}, machine(results)+"\n"+results.method())

	file, err := os.Create(path) //nolint:gosec // named by whoever runs the command
	if err != nil {
		return err
	}
	_, err = image.WriteTo(file)
	return errors.Join(err, file.Close())
}

// panel has a bar from zero for each contender. Each bar carries its figure, so there is no scale.
func panel(c cell, m metric, better string) (*plot.Plot, error) {
	p := plot.New()
	p.Title.Text = c.title() + "\n" + m.title + " (" + better + " is better)"
	p.Title.TextStyle.Font.Size, p.Title.Padding = 11, 5

	var (
		names  []string
		values plotter.XYLabels
	)
	for _, e := range slices.Backward(c.entries) {
		value, position := e.median(m), float64(len(names))
		bar, err := plotter.NewBarChart(plotter.Values{value}, barPitch*3/4)
		if err != nil {
			return nil, err
		}
		bar.Horizontal, bar.XMin, bar.LineStyle.Width, bar.Color = true, position, 0, peerColor
		if e.class == ours {
			bar.Color = ourColor
		}
		p.Add(bar)
		names = append(names, e.name)
		values.XYs = append(values.XYs, plotter.XY{X: value, Y: position})
		values.Labels = append(values.Labels, m.format(value))
	}
	labels, err := plotter.NewLabels(values)
	if err != nil {
		return nil, err
	}
	labels.Offset = vg.Point{X: 4, Y: 1.5}
	for i := range labels.TextStyle {
		labels.TextStyle[i].YAlign = text.YCenter
	}
	p.Add(labels)
	p.NominalY(names...)
	p.HideX()
	p.X.Max *= 1.05 // keeps the longest bar's figure inside the panel
	return p, nil
}
