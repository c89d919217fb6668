package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/mail"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// inferScript replaces the class's script with the group's. It keeps the parts that ran beside kOps's own.
func (i *imported) inferScript() {
	field := i.Table.Script()
	script := fieldpath.Text(i.Class.Object, field)
	isNodeup := func(part kops.UserData) bool { return strings.Contains(part.Content, "NODEUP_URL") }
	parts, err := splitUserData(script)
	switch {
	case err != nil:
		i.ReportClass(finding.Error, field, "cannot be read as a MIME archive: "+err.Error(), "Move what must run at boot to the group's spec.additionalUserData")
	case !slices.ContainsFunc(parts, isNodeup):
		if script != "" {
			i.ReportClass(finding.Warning, field, "kOps's bootstrap script takes its place, so nothing in it runs any more",
				"Move what must run at boot to the new group's spec.additionalUserData")
		}
	case len(parts) > 1:
		i.Base.Spec.AdditionalUserData = slices.DeleteFunc(parts, isNodeup)
	default:
		i.ReportClass(finding.Note, field, "the group's own bootstrap script takes its place",
			"If you added lines to it, move them to the new group's spec.additionalUserData")
	}
}

// splitUserData returns the parts of a MIME archive. Anything else is one part.
func splitUserData(data string) ([]kops.UserData, error) {
	whole := []kops.UserData{{Content: data}}
	message, err := mail.ReadMessage(strings.NewReader(data))
	if err != nil {
		return whole, nil
	}
	mediaType, parameters, _ := mime.ParseMediaType(message.Header.Get("Content-Type"))
	if !strings.HasPrefix(mediaType, "multipart/") {
		return whole, nil
	}
	var parts []kops.UserData
	for reader := multipart.NewReader(message.Body, parameters["boundary"]); ; {
		part, err := reader.NextPart()
		if err == io.EOF { //nolint:errorlint // A wrapped EOF is a cut-off archive.
			return parts, nil
		}
		if err != nil {
			return nil, err
		}
		if strings.EqualFold(part.Header.Get("Content-Transfer-Encoding"), "base64") {
			return nil, errors.New("a part is in base64")
		}
		content, err := io.ReadAll(part)
		if err != nil {
			return nil, err
		}
		partType, _, _ := mime.ParseMediaType(part.Header.Get("Content-Type"))
		parts = append(parts, kops.UserData{Name: cmp.Or(part.FileName(), fmt.Sprintf("part-%03d", len(parts)+1)), Type: partType, Content: string(content)})
	}
}
