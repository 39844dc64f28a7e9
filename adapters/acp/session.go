package acp

import (
	"cmp"
	"strings"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/checkout"
)

const (
	handlerID = "card_tokenized"
	// discountSign is how ACP writes a discount among totals.
	discountSign = 1
)

var (
	extensions = []extension{{"discount"}}
	linkTypes  = map[string]string{"terms": "terms_of_use", "privacy": "privacy_policy", "returns": "return_policy", "shipping": "shipping_policy", "faq": "faq"}
	// errorCodes maps the checkout's problems to ACP's closed list.
	errorCodes = map[checkout.ProblemCode]string{
		checkout.Missing: "missing", checkout.Invalid: "invalid", checkout.OutOfStock: "out_of_stock", checkout.UnknownItem: "not_found",
		checkout.Undeliverable: "region_restricted", checkout.NeedsBuyer: "intervention_required", checkout.PriceChanged: "conflict",
		checkout.PaymentDeclined: "payment_declined",
	}
	paths = map[string]string{
		"currency": "$.currency", "option_id": "$.selected_fulfillment_options", "discount_codes": "$.discounts.codes", "payment": "$.payment_data",
		"buyer": "$.buyer", "buyer.name": "$.buyer.full_name", "buyer.email": "$.buyer.email", "buyer.phone": "$.buyer.phone_number",
		"ship_to": "$.fulfillment_details.address", "ship_to.name": "$.fulfillment_details.address.name",
		"ship_to.line1": "$.fulfillment_details.address.line_one", "ship_to.line2": "$.fulfillment_details.address.line_two",
		"ship_to.city": "$.fulfillment_details.address.city", "ship_to.region": "$.fulfillment_details.address.state",
		"ship_to.postal_code": "$.fulfillment_details.address.postal_code", "ship_to.country": "$.fulfillment_details.address.country",
		"ship_to.phone": "$.fulfillment_details.phone_number", "ship_to.email": "$.fulfillment_details.email",
	}
)

type session struct {
	ID       string `json:"id"`
	Protocol struct {
		Version string `json:"version"`
	} `json:"protocol"`
	Capabilities capabilities       `json:"capabilities"`
	Status       string             `json:"status"`
	Currency     string             `json:"currency"`
	Buyer        buyer              `json:"buyer,omitzero"`
	Lines        []line             `json:"line_items"`
	Fulfillment  fulfillmentDetails `json:"fulfillment_details,omitzero"`
	Options      []option           `json:"fulfillment_options"`
	Selected     []selectedOption   `json:"selected_fulfillment_options,omitempty"`
	Discounts    discounts          `json:"discounts,omitempty"`
	Totals       []checkout.Total   `json:"totals"`
	Messages     []message          `json:"messages"`
	Links        []checkout.Link    `json:"links"`
	ExpiresAt    time.Time          `json:"expires_at"`
	ContinueURL  string             `json:"continue_url,omitzero"`
	Order        *order             `json:"order,omitzero"`
	Metadata     struct {
		Receipt string `json:"receipt,omitzero"`
	} `json:"metadata,omitzero"`
}

type capabilities struct {
	Payment struct {
		Handlers []handler `json:"handlers"`
	} `json:"payment"`
	Extensions []extension `json:"extensions"`
}

type extension struct {
	Name string `json:"name"`
}

type handler struct {
	ID                string        `json:"id"`
	Name              string        `json:"name"`
	Version           string        `json:"version"`
	Spec              string        `json:"spec"`
	Delegated         bool          `json:"requires_delegate_payment"`
	PCI               bool          `json:"requires_pci_compliance"`
	PSP               string        `json:"psp"`
	ConfigSchema      string        `json:"config_schema"`
	InstrumentSchemas []string      `json:"instrument_schemas"`
	Config            handlerConfig `json:"config"`
}

type handlerConfig struct {
	MerchantID  string `json:"merchant_id"`
	PSP         string `json:"psp"`
	Environment string `json:"environment"`
}

type line struct {
	ID   string `json:"id"`
	Item struct {
		ID string `json:"id"`
	} `json:"item"`
	Name       string           `json:"name"`
	Quantity   int64            `json:"quantity"`
	UnitAmount int64            `json:"unit_amount"`
	Totals     []checkout.Total `json:"totals"`
}

type option struct {
	Type   string           `json:"type"`
	ID     string           `json:"id"`
	Title  string           `json:"title"`
	Totals []checkout.Total `json:"totals"`
}

type discounts struct {
	Codes    []string           `json:"codes,omitempty"`
	Applied  []appliedDiscount  `json:"applied,omitempty"`
	Rejected []rejectedDiscount `json:"rejected,omitempty"`
}

type appliedDiscount struct {
	ID     string `json:"id"`
	Code   string `json:"code,omitzero"`
	Coupon struct {
		ID   string `json:"id"`
		Name string `json:"name"`
	} `json:"coupon"`
	Amount    int64 `json:"amount"`
	Automatic bool  `json:"automatic,omitzero"`
}

type rejectedDiscount struct {
	Code    string `json:"code"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

type message struct {
	Type        string `json:"type"`
	Code        string `json:"code"`
	Resolution  string `json:"resolution,omitzero"`
	Param       string `json:"param,omitzero"`
	ContentType string `json:"content_type"`
	Content     string `json:"content"`
}

// offer returns what every session says of the merchant.
func (a *Adapter) offer(mode journal.Mode) capabilities {
	const schemas = "https://acp.dev/schemas/handlers/tokenized.card/"
	config := handlerConfig{MerchantID: cmp.Or(a.MerchantID, a.checkout.CardProfile()), PSP: "stripe", Environment: "sandbox"}
	if mode == journal.Live {
		config.Environment = "production"
	}
	c := capabilities{Extensions: extensions}
	c.Payment.Handlers = []handler{{
		ID: handlerID, Name: "dev.acp.tokenized.card", Version: "2026-01-22", Spec: "https://acp.dev/handlers/tokenized.card",
		Delegated: true, PSP: config.PSP, ConfigSchema: schemas + "config.json", InstrumentSchemas: []string{schemas + "instrument.json"}, Config: config,
	}}
	return c
}

func (a *Adapter) present(s *checkout.Session) *session {
	q := &s.Quote
	out := &session{
		ID: s.ID, Capabilities: a.capabilities, Status: status(s), Currency: strings.ToLower(q.Currency), Fulfillment: presentRecipient(s.Cart.ShipTo),
		Discounts: presentDiscounts(s), Totals: q.Totals(discountSign), Messages: presentProblems(s), Links: a.links, ExpiresAt: s.ExpiresAt,
	}
	out.Protocol.Version, out.Metadata.Receipt = version, s.Transaction
	if b := s.Cart.Buyer; b.Email != "" { // ACP has no buyer without one
		out.Buyer = buyer{FirstName: b.FirstName, LastName: b.LastName, FullName: b.Name, Email: b.Email, Phone: b.Phone}
	}
	for _, l := range q.Lines {
		priced := line{ID: l.Ref(), Name: l.Title, Quantity: l.Quantity, UnitAmount: l.UnitAmount, Totals: checkout.Flat(l.Amount())}
		priced.Item.ID = l.ID
		out.Lines = append(out.Lines, priced)
	}
	for _, o := range q.Options {
		out.Options = append(out.Options, option{o.Type, o.ID, o.Title, checkout.Flat(o.Amount)})
	}
	if chosen := q.Option(); chosen.ID != "" {
		out.Selected = []selectedOption{{chosen.Type, chosen.ID, q.LineRefs()}}
	}
	switch s.State {
	case checkout.Open:
		out.ContinueURL = q.ContinueURL
	case checkout.Completed:
		out.Order = presentOrder(s.Order())
	}
	return out
}

func status(s *checkout.Session) string {
	switch {
	case s.Ready():
		return "ready_for_payment"
	case s.NeedsBuyer():
		return "requires_escalation"
	case s.State == checkout.Open:
		return "not_ready_for_payment"
	case s.State == checkout.Completing:
		return "complete_in_progress"
	}
	return string(s.State)
}

func presentRecipient(to checkout.Address) fulfillmentDetails {
	details := fulfillmentDetails{Name: to.Name, Phone: to.Phone, Email: to.Email}
	if to != (checkout.Address{Person: to.Person}) {
		details.Address = address{to.Name, to.Company, to.Line1, to.Line2, to.City, to.Region, to.Country, to.PostalCode}
	}
	return details
}

const rejectedCode = "discount_code_invalid"

func presentDiscounts(s *checkout.Session) discounts {
	d := discounts{Codes: s.Cart.DiscountCodes}
	if s.Quote.Discount > 0 {
		applied := appliedDiscount{ID: "discount", Amount: s.Quote.Discount}
		applied.Code, applied.Automatic = s.DiscountSource()
		applied.Coupon.ID, applied.Coupon.Name = cmp.Or(applied.Code, applied.ID), "Discount"
		d.Applied = []appliedDiscount{applied}
	}
	for _, p := range s.Quote.Problems {
		if p.DiscountCode != "" {
			d.Rejected = append(d.Rejected, rejectedDiscount{p.DiscountCode, rejectedCode, p.Message})
		}
	}
	return d
}

func presentProblems(s *checkout.Session) (messages []message) {
	for _, p := range s.Problems() {
		m := message{Type: "error", Code: errorCodes[p.Code], Resolution: "recoverable", Param: s.Path(p, paths), ContentType: "plain", Content: p.Message}
		switch {
		case p.DiscountCode != "":
			m.Type, m.Code = "warning", rejectedCode
		case p.Code == checkout.NeedsBuyer:
			m.Resolution = "requires_buyer_input"
		case p.Code == checkout.PriceChanged: // ACP's word for it is a warning, which alone would not say why the session is not ready
			m.Param = "$.totals"
			warning := m
			warning.Type, warning.Code = "warning", "price_change"
			messages = append(messages, warning)
		}
		messages = append(messages, m)
	}
	return messages
}
