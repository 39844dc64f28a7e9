package console

import (
	"encoding/base64"
	"errors"
	"io"
	"mime"
	"net/http"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/checkout"
)

// purchase is what was bought, as far as that is known without the input, which the journal does not keep.
type purchase struct {
	// Name, Description and Route are the capability's, as it is configured now.
	Name        string `json:"name,omitzero"`
	Description string `json:"description,omitzero"`
	Route       string `json:"route,omitzero"`
	// InputDigest is as in a signed receipt.
	InputDigest string `json:"inputDigest,omitzero"`
	// BackendKey is the Idempotency-Key that the backend was sent.
	BackendKey string `json:"backendKey,omitzero"`
	// Order is set for a checkout's payment.
	Order *order `json:"order,omitzero"`
	// ResultBytes is the size of the stored result of a purchase whose buyer may lack it.
	ResultBytes *int64 `json:"resultBytes,omitzero"`
}

type order struct {
	// ID is the shop's, and is empty until the order is placed.
	ID    string      `json:"id,omitzero"`
	URL   string      `json:"url,omitzero"`
	Lines []orderLine `json:"lines"`
}

type orderLine struct {
	ID       string `json:"id"`
	Title    string `json:"title"`
	Quantity int64  `json:"quantity"`
}

func (r *request) purchaseOf(tx *journal.Transaction) (*purchase, error) {
	bought := &purchase{InputDigest: base64.RawURLEncoding.EncodeToString(tx.InputDigest), BackendKey: tx.Execution.Key}
	if c := r.pipeline.Capability(tx.Capability); c != nil {
		bought.Name = c.Name
		bought.Description = c.Description
		if !c.Route.IsZero() {
			bought.Route = c.Route.String()
		}
	}

	for _, shop := range pipeline.Guests[*checkout.Service](r.pipeline) {
		placed, err := shop.OrderPaidBy(r.ctx, tx)
		if errors.Is(err, journal.ErrNotFound) {
			continue
		} else if err != nil {
			return nil, err
		}
		bought.Order = &order{ID: placed.ID, URL: placed.URL}
		for _, line := range placed.Quote.Lines {
			bought.Order.Lines = append(bought.Order.Lines, orderLine{line.ID, line.Title, line.Quantity})
		}
	}

	if mayBeUnserved(tx) {
		size, err := r.pipeline.Journal().ResultSize(r.ctx, tx)
		if err == nil {
			bought.ResultBytes = &size
		} else if !resultIsGone(err) {
			return nil, err
		}
	}
	return bought, nil
}

func mayBeUnserved(tx *journal.Transaction) bool { return tx.Owed() || tx.Unconfirmed() }

func resultIsGone(err error) bool {
	return errors.Is(err, journal.ErrNotFound) || errors.Is(err, journal.ErrStale)
}

// result lets the merchant fetch a stored result, to deliver it another way.
func result(r *request) (*download, error) {
	tx, err := r.transaction()
	if err != nil {
		return nil, err
	}
	if !mayBeUnserved(tx) {
		return nil, refuse(http.StatusConflict, "only the result of an owed or unconfirmed purchase can be downloaded")
	}
	stored, err := r.pipeline.Journal().Result(r.ctx, tx)
	if resultIsGone(err) {
		return nil, refuse(http.StatusNotFound, "no result is stored for this purchase")
	} else if err != nil {
		return nil, err
	}
	return &download{name: "result-" + tx.ID + extensionOf(stored.Header), write: func(w io.Writer) error {
		_, err := w.Write(stored.Body)
		return err
	}}, nil
}

// extensionOf returns a file name's extension for a result. A type that a computer might run or render gets none.
func extensionOf(header http.Header) string {
	mediaType, _, _ := mime.ParseMediaType(header.Get("Content-Type"))
	return map[string]string{
		"application/json": ".json", "application/pdf": ".pdf", "application/zip": ".zip", "text/csv": ".csv",
		"text/plain": ".txt", "image/png": ".png", "image/jpeg": ".jpg",
	}[mediaType]
}
