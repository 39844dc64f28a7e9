package acp

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/outbound"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/checkout"
)

type order struct {
	Type         string           `json:"type"`
	ID           string           `json:"id"`
	SessionID    string           `json:"checkout_session_id"`
	URL          string           `json:"permalink_url"`
	Status       string           `json:"status"`
	Lines        []orderLine      `json:"line_items"`
	Fulfillments []fulfillment    `json:"fulfillments,omitempty"`
	Adjustments  []adjustment     `json:"adjustments,omitempty"`
	Totals       []checkout.Total `json:"totals"`
}

type orderLine struct {
	ID        string `json:"id"`
	Title     string `json:"title"`
	ProductID string `json:"product_id"`
	Quantity  struct {
		Ordered   int64 `json:"ordered"`
		Current   int64 `json:"current"`
		Fulfilled int64 `json:"fulfilled"`
	} `json:"quantity"`
	UnitPrice int64  `json:"unit_price"`
	Subtotal  int64  `json:"subtotal"`
	Status    string `json:"status"`
}

type fulfillment struct {
	ID             string           `json:"id"`
	Type           string           `json:"type"`
	Status         string           `json:"status"`
	Lines          []checkout.Share `json:"line_items"`
	Carrier        string           `json:"carrier,omitzero"`
	TrackingNumber string           `json:"tracking_number,omitzero"`
	TrackingURL    string           `json:"tracking_url,omitzero"`
	Events         []event          `json:"events"`
}

type event struct {
	ID         string    `json:"id"`
	Type       string    `json:"type"`
	OccurredAt time.Time `json:"occurred_at"`
}

type adjustment struct {
	event
	Status   string `json:"status"`
	Amount   int64  `json:"amount,omitzero"`
	Currency string `json:"currency,omitzero"`
}

func presentOrder(o *checkout.Order) *order {
	out := &order{Type: "order", ID: o.ID, SessionID: o.SessionID, URL: o.URL, Status: "confirmed", Totals: o.Quote.Totals(discountSign)}
	for _, l := range o.Quote.Lines {
		line := orderLine{ID: l.Ref(), Title: l.Title, ProductID: l.ID, UnitPrice: l.UnitAmount, Subtotal: l.Amount()}
		line.Quantity.Ordered = l.Quantity
		line.Quantity.Current, line.Quantity.Fulfilled, line.Status = o.Progress(l)
		out.Lines = append(out.Lines, line)
	}
	parcel := fulfillment{ID: "fulfillment", Type: cmp.Or(o.Quote.Option().Type, checkout.Shipping), Status: "shipped", Lines: o.Everything()}
	for _, e := range o.Events {
		switch e.Type {
		case checkout.OrderRefunded:
			out.Adjustments = append(out.Adjustments, adjustment{event{e.ID, "refund", e.OccurredAt}, "completed", e.Amount, strings.ToLower(o.Quote.Currency)})
		case checkout.OrderCanceled:
			out.Adjustments = append(out.Adjustments, adjustment{event: event{e.ID, "cancellation", e.OccurredAt}, Status: "completed"})
		default:
			parcel.Events = append(parcel.Events, event{e.ID, string(e.Type), e.OccurredAt})
			if e.Tracking != (checkout.Tracking{}) {
				parcel.Carrier, parcel.TrackingNumber, parcel.TrackingURL = e.Tracking.Carrier, e.Tracking.Number, e.Tracking.URL
			}
		}
	}
	if o.Has(checkout.OrderDelivered) {
		out.Status, parcel.Status = "completed", "delivered"
	} else if o.Has(checkout.OrderShipped) {
		out.Status = "shipped"
	}
	if o.Has(checkout.OrderCanceled) {
		out.Status = "canceled"
	}
	if parcel.Events != nil {
		out.Fulfillments = []fulfillment{parcel}
	}
	if refunded := o.Refunded(); refunded > 0 {
		out.Totals = append(out.Totals, checkout.Total{Type: "amount_refunded", DisplayText: "Refunded", Amount: refunded})
	}
	return out
}

// Notify implements checkout.Notifier.
func (a *Adapter) Notify(ctx context.Context, m checkout.Message) error {
	platform := a.platforms[m.Order.Client.Webhook]
	if platform == nil || platform.webhookURL == nil {
		return fmt.Errorf("platform %s no longer has a webhook", m.Order.Client.Webhook)
	}
	news := struct {
		Type string `json:"type"`
		Data *order `json:"data"`
	}{"order_update", presentOrder(m.Order)}
	if len(m.Order.Events) == 0 {
		news.Type = "order_create"
	}
	body, now := checkout.Encode(news), time.Now().Unix()
	mac := hmac.New(sha256.New, []byte(platform.webhookSecret))
	mac.Write(fmt.Appendf(nil, "%d.%s", now, body))
	header := outbound.JSONHeader()
	header.Set("Merchant-Signature", fmt.Sprintf("t=%d,v1=%x", now, mac.Sum(nil)))
	header.Set("Request-Id", m.ID)
	answer, err := outbound.Do(ctx, outbound.Request{Method: http.MethodPost, URL: platform.webhookURL, Header: header, Body: body})
	if err == nil && answer.Status/100 != 2 {
		err = fmt.Errorf("the platform answered %d", answer.Status)
	}
	return err
}
