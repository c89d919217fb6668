package gce

import (
	"testing"

	"k8s.io/kops/pkg/apis/kops"
)

// The figures are those of Compute Engine's pages on GPU machine types.
func TestBuiltInAccelerator(t *testing.T) {
	for model, counts := range map[string]map[string]int64{
		"":                      {"n1-standard-8": 0, "g1-small": 0},
		"nvidia-tesla-a100":     {"a2-highgpu-1g": 1, "a2-highgpu-8g": 8, "a2-megagpu-16g": 16},
		"nvidia-a100-80gb":      {"a2-ultragpu-4g": 4},
		"nvidia-h100-80gb":      {"a3-highgpu-2g": 2, "a3-edgegpu-8g": 8},
		"nvidia-h100-mega-80gb": {"a3-megagpu-8g": 8},
		"nvidia-h200-141gb":     {"a3-ultragpu-8g": 8},
		"nvidia-b200":           {"a4-highgpu-8g": 8},
		"nvidia-gb200":          {"a4x-highgpu-4g": 4},
		"nvidia-gb300":          {"a4x-maxgpu-4g-metal": 4},
		"nvidia-l4":             {"g2-standard-4": 1, "g2-standard-16": 1, "g2-standard-24": 2, "g2-standard-32": 1, "g2-standard-48": 4, "g2-standard-96": 8},
		"nvidia-rtx-pro-6000":   {"g4-standard-48": 1, "g4-standard-96": 2, "g4-standard-192": 4, "g4-standard-384": 8},
	} {
		for machineType, count := range counts {
			if got := builtInAccelerator(machineType); got != (kops.AcceleratorConfig{AcceleratorType: model, AcceleratorCount: count}) {
				t.Errorf("%s has %+v, want %d of %q", machineType, got, count, model)
			}
		}
	}
}
