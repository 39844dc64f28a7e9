package console

import (
	"io"
	"mime"
	"net/http"
	"time"
)

// downloadPatience is how long a download waits for its reader, since it holds one of the readers' places meanwhile.
const downloadPatience = 30 * time.Second

// download is an answer that is a file.
type download struct {
	name  string
	write func(io.Writer) error
}

// send returns an error only if it has written nothing.
func (d *download) send(w http.ResponseWriter) error {
	to := &downloadWriter{w: w, name: d.name}
	err := d.write(to)
	if err != nil && to.begun {
		panic(http.ErrAbortHandler) // the only way to show that the file is incomplete
	}
	if err == nil {
		_, _ = to.Write(nil) // an empty file has its name too
	}
	_ = http.NewResponseController(w).SetWriteDeadline(time.Time{}) // the connection may be used again
	return err
}

// downloadWriter sets a file's headers with its first bytes.
type downloadWriter struct {
	w     http.ResponseWriter
	name  string
	begun bool
}

func (d *downloadWriter) Write(data []byte) (int, error) {
	if !d.begun {
		d.begun = true
		d.w.Header().Set("Content-Type", "application/octet-stream")
		d.w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": d.name}))
	}
	_ = http.NewResponseController(d.w).SetWriteDeadline(time.Now().Add(downloadPatience)) // not every server has deadlines
	return d.w.Write(data)
}
