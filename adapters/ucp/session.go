package ucp

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/services/checkout"
)

// discountSign is how UCP writes a discount among totals.
const discountSign = -1

const (
	methodPath      = "$.fulfillment.methods[0]"
	destinationPath = methodPath + ".destinations[0]"
)

var (
	linkTypes = map[string]string{"terms": "terms_of_service", "privacy": "privacy_policy", "returns": "refund_policy", "shipping": "shipping_policy", "faq": "faq"}
	// errorCodes holds the problems for which UCP has a word of its own.
	errorCodes = map[checkout.ProblemCode]string{
		checkout.UnknownItem: "item_unavailable", checkout.Undeliverable: "address_undeliverable", checkout.PaymentDeclined: "payment_failed",
	}
	paths = map[string]string{
		"option_id": methodPath + ".groups[0].selected_option_id", "discount_codes": "$.discounts.codes", "payment": "$.payment.instruments",
		"buyer": "$.buyer", "buyer.name": "$.buyer.last_name", "buyer.email": "$.buyer.email", "buyer.phone": "$.buyer.phone_number",
		"ship_to": methodPath + ".selected_destination_id", "ship_to.name": destinationPath + ".last_name",
		"ship_to.line1": destinationPath + ".street_address", "ship_to.line2": destinationPath + ".extended_address",
		"ship_to.city": destinationPath + ".address_locality", "ship_to.region": destinationPath + ".address_region",
		"ship_to.postal_code": destinationPath + ".postal_code", "ship_to.country": destinationPath + ".address_country",
		"ship_to.phone": destinationPath + ".phone_number",
	}
)

type session struct {
	UCP         metadata `json:"ucp"`
	ID          string   `json:"id"`
	Status      string   `json:"status"`
	Currency    string   `json:"currency"`
	Lines       []line   `json:"line_items"`
	Buyer       person   `json:"buyer,omitzero"`
	Fulfillment struct {
		Methods []method `json:"methods"`
	} `json:"fulfillment,omitzero"`
	Discounts   discounts        `json:"discounts,omitempty"`
	Totals      []checkout.Total `json:"totals"`
	Messages    []message        `json:"messages,omitempty"`
	Links       []checkout.Link  `json:"links"`
	ExpiresAt   time.Time        `json:"expires_at"`
	ContinueURL string           `json:"continue_url,omitzero"`
	Order       struct {
		ID  string `json:"id"`
		URL string `json:"permalink_url"`
	} `json:"order,omitzero"`
}

type item struct {
	ID    string `json:"id"`
	Title string `json:"title"`
	Price int64  `json:"price"`
}

type line struct {
	ID       string           `json:"id"`
	Item     item             `json:"item"`
	Quantity int64            `json:"quantity"`
	Totals   []checkout.Total `json:"totals"`
}

type person struct {
	FirstName string `json:"first_name,omitzero"`
	LastName  string `json:"last_name,omitzero"`
	Email     string `json:"email,omitzero"`
	Phone     string `json:"phone_number,omitzero"`
}

func (p person) neutral() checkout.Person {
	return checkout.Person{FirstName: p.FirstName, LastName: p.LastName, Email: p.Email, Phone: p.Phone}
}

func presentPerson(p checkout.Person) person {
	return person{p.FirstName, p.LastName, p.Email, p.Phone}
}

type destination struct {
	ID   string `json:"id"`
	Type string `json:"type"`
	person
	Street     string `json:"street_address,omitzero"`
	Extended   string `json:"extended_address,omitzero"`
	Locality   string `json:"address_locality,omitzero"`
	Region     string `json:"address_region,omitzero"`
	PostalCode string `json:"postal_code,omitzero"`
	Country    string `json:"address_country,omitzero"`
}

func (d destination) neutral() checkout.Address {
	return checkout.Address{
		ID: d.ID, Person: d.person.neutral(), Line1: d.Street, Line2: d.Extended, City: d.Locality, Region: d.Region, PostalCode: d.PostalCode, Country: d.Country,
	}
}

func presentDestination(to checkout.Address) destination {
	return destination{cmp.Or(to.ID, "destination"), "shipping_address", presentPerson(to.Person), to.Line1, to.Line2, to.City, to.Region, to.PostalCode, to.Country}
}

type method struct {
	ID           string        `json:"id"`
	Type         string        `json:"type"`
	Lines        []string      `json:"line_item_ids"`
	Destinations []destination `json:"destinations,omitempty"`
	Selected     string        `json:"selected_destination_id,omitzero"`
	Groups       []group       `json:"groups,omitempty"`
}

type group struct {
	ID       string   `json:"id"`
	Lines    []string `json:"line_item_ids"`
	Options  []option `json:"options"`
	Selected string   `json:"selected_option_id,omitzero"`
}

type option struct {
	ID     string           `json:"id"`
	Title  string           `json:"title"`
	Totals []checkout.Total `json:"totals"`
}

type discounts struct {
	Codes   []string          `json:"codes,omitempty"`
	Applied []appliedDiscount `json:"applied,omitempty"`
}

type appliedDiscount struct {
	Code      string `json:"code,omitzero"`
	Title     string `json:"title"`
	Amount    int64  `json:"amount"`
	Automatic bool   `json:"automatic,omitzero"`
}

type message struct {
	Type     string `json:"type"`
	Code     string `json:"code"`
	Path     string `json:"path,omitzero"`
	Content  string `json:"content"`
	Severity string `json:"severity,omitzero"`
}

func (a *Adapter) present(who *agent, answer checkout.Answer) *session {
	s, q := answer.Session, &answer.Session.Quote
	out := &session{
		UCP: metadata{Version: version, Status: "success", Capabilities: who.only(checkoutCapability, fulfillmentCapability, discountCapability), Handlers: a.handlers},
		ID:  s.ID, Currency: q.Currency, Buyer: presentPerson(s.Cart.Buyer), Totals: q.Totals(discountSign), Links: a.links, ExpiresAt: s.ExpiresAt,
	}
	out.Order.ID, out.Order.URL = s.OrderID, s.OrderURL
	for _, l := range q.Lines {
		out.Lines = append(out.Lines, line{l.Ref(), item{l.ID, l.Title, l.UnitAmount}, l.Quantity, checkout.Flat(l.Amount())})
	}
	if who.has(fulfillmentCapability) {
		out.Fulfillment.Methods = presentFulfillment(s)
	}
	if who.has(discountCapability) {
		out.Discounts = presentDiscounts(s)
	}

	escalated := false
	for _, p := range s.Problems() {
		m := message{Type: "error", Code: cmp.Or(errorCodes[p.Code], string(p.Code)), Path: s.Path(p, paths), Content: p.Message, Severity: "recoverable"}
		beyondAgent := p.Code == checkout.NeedsBuyer || strings.HasPrefix(m.Path, methodPath) && !who.has(fulfillmentCapability)
		if p.DiscountCode != "" {
			m.Type, m.Code, m.Severity = "warning", "discount_code_invalid", ""
		} else if beyondAgent && q.ContinueURL != "" {
			m.Severity, escalated = "requires_buyer_input", true
		}
		out.Messages = append(out.Messages, m)
	}
	if answer.Refused {
		m := message{Type: "error", Code: "invalid_state", Content: fmt.Sprintf("The checkout is %s, and cannot be changed.", s.State), Severity: "unrecoverable"}
		if s.State == checkout.Completing {
			m.Severity = "recoverable"
		}
		out.Messages = append(out.Messages, m)
	}
	if out.Status = status(s, escalated); s.State == checkout.Open {
		out.ContinueURL = q.ContinueURL
	}
	return out
}

func status(s *checkout.Session, escalated bool) string {
	switch {
	case s.Ready():
		return "ready_for_complete"
	case escalated:
		return "requires_escalation"
	case s.State == checkout.Open:
		return "incomplete"
	case s.State == checkout.Completing:
		return "complete_in_progress"
	case s.State == checkout.Completed:
		return "completed"
	}
	return "canceled"
}

func presentFulfillment(s *checkout.Session) []method {
	q := &s.Quote
	m := method{ID: "method", Type: cmp.Or(q.Option().Type, checkout.Shipping), Lines: q.LineRefs()}
	if s.Cart.ShipTo != (checkout.Address{}) {
		m.Destinations = []destination{presentDestination(s.Cart.ShipTo)}
		m.Selected = m.Destinations[0].ID
	}
	if len(q.Options) > 0 {
		g := group{ID: "group", Lines: m.Lines, Selected: q.OptionID}
		for _, o := range q.Options {
			g.Options = append(g.Options, option{o.ID, o.Title, checkout.Flat(o.Amount)})
		}
		m.Groups = []group{g}
	}
	if m.Destinations == nil && m.Groups == nil {
		return nil
	}
	return []method{m}
}

func presentDiscounts(s *checkout.Session) discounts {
	d := discounts{Codes: s.Cart.DiscountCodes}
	if s.Quote.Discount > 0 {
		code, automatic := s.DiscountSource()
		d.Applied = []appliedDiscount{{code, "Discount", s.Quote.Discount, automatic}}
	}
	return d
}
