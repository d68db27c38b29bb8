package redistest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// StartTLS starts a server that speaks only TLS. It returns a client configuration that trusts the
// server's certificate, and the file that holds that certificate.
func StartTLS(tb testing.TB) (_ *Server, _ *tls.Config, certFile string) {
	tb.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(tb, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(tb, err)
	keyBytes, err := x509.MarshalPKCS8PrivateKey(key)
	must(tb, err)

	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})
	certFile, keyFile := filepath.Join(tb.TempDir(), "cert.pem"), filepath.Join(tb.TempDir(), "key.pem")
	must(tb, os.WriteFile(certFile, certPEM, 0o600))
	must(tb, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyBytes}), 0o600))

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certPEM)
	s := Start(tb, "port 0", "tls-port $PORT", "tls-auth-clients no", `tls-cert-file "`+certFile+`"`, `tls-key-file "`+keyFile+`"`)
	return s, &tls.Config{RootCAs: roots, ServerName: "127.0.0.1", MinVersion: tls.VersionTLS12}, certFile
}
