package input

import "testing"

func TestClosest(t *testing.T) {
	known := []string{"minSize", "maxSize", "machineType", "iam", "kind"}
	for word, want := range map[string]string{
		"maxsize": "maxSize", "MAX_SIZE": "maxSize", "minSzie": "minSize", "machineTypes": "machineType", "knid": "kind",
		"replicas": "", "x": "", "": "",
	} {
		if got := ClosestWord(word, known); got != want {
			t.Errorf("Closest(%q) = %q, want %q", word, got, want)
		}
	}
}
