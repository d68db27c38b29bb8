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

	ourColor   = color.RGBA{R: 0x00, G: 0x66, B: 0xcc, A: 0xff}
	peerColor  = color.Gray{Y: 0xa0}
	floorColor = color.Gray{Y: 0xdc}
)

const chartKey = "Each peer is shown with its best setting. A pale bar does only a part of the work, and shows what is possible."

const (
	columns               = 2
	panelWidth  vg.Length = 360
	barPitch    vg.Length = 15
	titleHeight vg.Length = 40
	margin      vg.Length = 14
)

func chartFormat(path string) string {
	return strings.ToLower(strings.TrimPrefix(filepath.Ext(path), "."))
}

// chartFigures returns what the chart shows of a workload. The tables have the rest.
func chartFigures(w workload) []metric {
	switch {
	case w.lastAlone:
		return nil
	case w == oneName:
		return []metric{rate, p99}
	}
	return []metric{rate}
}

// bestSettings returns the best entry of each library in a cell.
func bestSettings(c cell, m metric) []entry {
	var bars []entry
	for _, e := range c.entries {
		if i := slices.IndexFunc(bars, func(bar entry) bool { return bar.library() == e.library() }); i >= 0 {
			bars[i] = best([]entry{bars[i], e}, m)
		} else {
			bars = append(bars, e)
		}
	}
	return bars
}

// panels returns a panel for each figure of each cell, with a workload's networks side by side.
func panels(results comparison) (all []*plot.Plot, mostBars int, _ error) {
	for _, w := range results.workloads {
		for _, m := range chartFigures(w) {
			for _, c := range results.cells {
				if c.workload != w {
					continue
				}
				bars := bestSettings(c, m)
				p, err := panel(c.title(), bars, m)
				if err != nil {
					return nil, 0, err
				}
				all, mostBars = append(all, p), max(mostBars, len(bars))
			}
		}
	}
	if len(all) == 0 {
		return nil, 0, errors.New("none of these workloads has a chart")
	}
	return all, mostBars, nil
}

func drawChart(path string, results comparison) error {
	sans := font.Font{Typeface: "Liberation", Variant: "Sans"}
	plot.DefaultFont, plotter.DefaultFont = sans, sans

	all, mostBars, err := panels(results)
	if err != nil {
		return err
	}
	for len(all)%columns != 0 {
		all = append(all, nil) // Align needs full rows
	}
	grid := slices.Collect(slices.Chunk(all, columns))

	tiles := draw.Tiles{
		Rows: len(grid), Cols: columns, PadX: margin, PadY: margin,
		PadTop: margin, PadLeft: margin, PadRight: margin, PadBottom: 4 * margin,
	}
	panelHeight := titleHeight + margin + barPitch*vg.Length(mostBars)
	width, height := panelWidth*vg.Length(tiles.Cols), panelHeight*vg.Length(tiles.Rows)+4*margin
	image, err := draw.NewFormattedCanvas(width, height, chartFormat(path))
	if err != nil {
		return err
	}
	page := draw.New(image)
	page.SetColor(color.White) // an SVG is transparent, and unreadable on a dark page
	page.Fill(page.Path())
	for y, row := range plot.Align(grid, tiles, page) {
		for x, tile := range row {
			if p := grid[y][x]; p != nil {
				p.Draw(tile)
			}
		}
	}
	footnote := text.Style{Color: color.Gray{Y: 0x55}, Font: font.From(sans, 9), Handler: plot.DefaultTextHandler}
	page.FillText(footnote, vg.Point{X: margin, Y: margin / 2}, chartKey+"\n"+machine(results)+"\n"+results.method())

	file, err := os.Create(path) //nolint:gosec // named by whoever runs the command
	if err != nil {
		return err
	}
	_, err = image.WriteTo(file)
	return errors.Join(err, file.Close())
}

// panel has a bar from zero for each entry. Each bar carries its figure, so there is no scale.
func panel(title string, entries []entry, m metric) (*plot.Plot, error) {
	p := plot.New()
	p.Title.Text = title + "\n" + m.title + " (" + string(m.better) + " is better)"
	p.Title.TextStyle.Font.Size, p.Title.Padding = 11, 5

	var (
		names  []string
		values plotter.XYLabels
	)
	for _, e := range slices.Backward(entries) {
		value, position := e.median(m), float64(len(names))
		bar, err := plotter.NewBarChart(plotter.Values{value}, barPitch*3/4)
		if err != nil {
			return nil, err
		}
		bar.Horizontal, bar.XMin, bar.LineStyle.Width, bar.Color = true, position, 0, peerColor
		switch e.class {
		case ours:
			bar.Color = ourColor
		case oursFlat, noLock:
			bar.Color = floorColor
		}
		p.Add(bar)
		names = append(names, e.library())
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
