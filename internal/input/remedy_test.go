package input

import "testing"

func TestRemedy(t *testing.T) {
	known := []string{"rollout", "scaling", "images", "followImage", "id"}
	const choices = "Use one of followImage, id, images, rollout, scaling"
	for word, want := range map[string]string{
		"followimage":  `Write "followImage", if that is what you meant`,
		"follow_image": `Write "followImage", if that is what you meant`,
		"image":        `Write "images", if that is what you meant`,
		"sacling":      `Write "scaling", if that is what you meant`,
		"weight":       choices,
		"x":            choices,
		"":             choices,
	} {
		if got := SpellingRemedy(word, known); got != want {
			t.Errorf("Remedy(%q) = %q, want %q", word, got, want)
		}
	}
}
