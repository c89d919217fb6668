package gce

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// The verdicts are those of the real provider, as TestGCEPlanAgreesWithTheProvider gets them.
func TestHashSeesWhatTheProviderSees(t *testing.T) {
	hash := func(spec string) string {
		class := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte("spec: "+spec), &class.Object); err != nil {
			t.Fatal(err)
		}
		hash, err := hashNodeClass(class, "")
		if err != nil {
			t.Fatal(err)
		}
		return hash
	}
	for _, test := range []struct {
		before, after string
		drifts        bool
	}{
		{"{networkTags: [a, b]}", "{networkTags: [b, a]}", false},
		{"{}", "{autoGPUTaint: false, gpuDriverVersion: default}", false},
		{"{shieldedInstanceConfig: {}}", "{shieldedInstanceConfig: {enableSecureBoot: false}}", true},
		{"{kubeletConfiguration: {maxPods: 64}}", "{kubeletConfiguration: {maxPods: 64, systemReserved: {}}}", true},
		{"{networkConfig: {subnetwork: a}}", "{networkConfig: {subnetwork: a, additionalNetworkInterfaces: []}}", true},
	} {
		if got := hash(test.before) != hash(test.after); got != test.drifts {
			t.Errorf("from %s to %s, drift is %t", test.before, test.after, got)
		}
	}
}
