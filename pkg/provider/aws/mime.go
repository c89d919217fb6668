package aws

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/textproto"
	"slices"
	"strings"
	"unicode"

	"k8s.io/kops/pkg/apis/kops"
)

// boundary is kOps's, which a part's text may hold too.
const boundary = "MIMEBOUNDARY"

// survives7Bit reports whether cloud-init reads a part back from kOps's archive, which declares every text to be ASCII and quotes no name.
func survives7Bit(part kops.UserData) bool {
	return !strings.Contains(part.Content, "--"+boundary) && !strings.ContainsFunc(part.Content, func(r rune) bool { return r > unicode.MaxASCII }) &&
		!strings.ContainsFunc(part.Name, func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' })
}

// archive is a MIME archive in which each part that needs it is in base64.
func archive(parts []kops.UserData) (string, error) {
	var text strings.Builder
	fmt.Fprintf(&text, "Content-Type: multipart/mixed; boundary=%q\r\nMIME-Version: 1.0\r\n\r\n", boundary)
	writer := multipart.NewWriter(&text)
	if err := writer.SetBoundary(boundary); err != nil {
		return "", err
	}
	for _, part := range parts {
		encoding, content := "7bit", part.Content
		if !survives7Bit(part) {
			lines := slices.Collect(slices.Chunk(base64.StdEncoding.AppendEncode(nil, []byte(content)), 76))
			encoding, content = "base64", string(bytes.Join(lines, []byte("\n")))
		}
		body, err := writer.CreatePart(textproto.MIMEHeader{
			"Content-Type": {part.Type}, "Content-Transfer-Encoding": {encoding},
			"Content-Disposition": {mime.FormatMediaType("attachment", map[string]string{"filename": part.Name})},
		})
		if err == nil {
			_, err = io.WriteString(body, content)
		}
		if err != nil {
			return "", err
		}
	}
	err := writer.Close()
	return text.String(), err
}
