// Package models embeds the Go templates of the karpenter.sh addon.
package models

import "embed"

// Templates holds the folder cloudup/resources/addons/karpenter.sh.
//
//go:embed cloudup
var Templates embed.FS
