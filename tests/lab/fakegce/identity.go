package fakegce

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"path"
	"time"

	"google.golang.org/api/compute/v1"
	gcetpm "k8s.io/kops/upup/pkg/fi/cloudup/gce/tpm"
)

// tpmKey returns the software key that stands in for a VM's vTPM. Compute gives a VM one unless it is turned off.
func (s *Server) tpmKey(target string, vm resource) (*rsa.PrivateKey, error) {
	if text(vm, "shieldedInstanceConfig.enableVtpm") == "false" {
		return nil, fmt.Errorf("%s has no vTPM", target)
	}
	id := text(vm, "id")
	if s.keys[id] == nil {
		key, err := rsa.GenerateKey(rand.Reader, 2048)
		if err != nil {
			return nil, err
		}
		s.keys[id] = key
	}
	return s.keys[id], nil
}

func (s *Server) identity(target string, vm resource) (resource, error) {
	key, err := s.tpmKey(target, vm)
	if err != nil {
		return nil, err
	}
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	return resource{"signingKey": resource{"ekPub": string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public}))}}, err
}

// IdentityToken returns the token with which nodeup would send a request to kops-controller in the name of a VM, signed by the vTPM of the signer.
func (s *Server) IdentityToken(vm, signer *compute.Instance, request []byte) string {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	target := pathOf(signer.SelfLink, Project)
	stored, err := s.get(target)
	s.must(err)
	key, err := s.tpmKey(target, stored)
	s.must(err)

	requestHash := sha256.Sum256(request)
	data, err := json.Marshal(gcetpm.AuthTokenData{
		GCPProjectID: Project, Zone: path.Base(vm.Zone), Instance: vm.Name,
		Timestamp: time.Now().Unix(), Audience: gcetpm.AudienceNodeAuthentication, RequestHash: requestHash[:],
	})
	s.must(err)
	dataHash := sha256.Sum256(data)
	signature, err := rsa.SignPKCS1v15(nil, key, crypto.SHA256, dataHash[:])
	s.must(err)
	token, err := json.Marshal(gcetpm.AuthToken{Data: data, Signature: signature})
	s.must(err)
	return gcetpm.GCETPMAuthenticationTokenPrefix + base64.StdEncoding.EncodeToString(token)
}
