package pipeline

import (
	"errors"
	"net/http"
	"slices"
	"strings"
)

// FailureRule tells a failed answer from a successful one, where the status does not.
type FailureRule interface {
	// Failed is asked about the answer's head, and again once the answer has ended.
	// An answer that flows has no Body, and has been charged for by the time that its trailers come.
	Failed(*Result) bool
}

const (
	grpcType         = "application/grpc"
	grpcStatusHeader = "Grpc-Status"
	grpcOK           = "0"
)

var errNoGRPCStatus = errors.New("the gRPC answer ended without a status")

// IsGRPC reports whether a content type is gRPC's own, in which an answer's status is a trailer.
func IsGRPC(contentType string) bool {
	mediaType := MediaType(contentType)
	return mediaType == grpcType || strings.HasPrefix(mediaType, grpcType+"+")
}

func failedGRPC(result *Result) bool {
	return slices.ContainsFunc(result.Field(grpcStatusHeader), func(status string) bool { return status != grpcOK })
}

// lacksGRPCStatus reports whether a whole answer is one that a gRPC client must reject.
func lacksGRPCStatus(result *Result) bool {
	isGRPC := result.Status == http.StatusOK && IsGRPC(result.Header.Get("Content-Type"))
	return isGRPC && result.Field(grpcStatusHeader) == nil
}

// declines reports whether an answer, as far as it has come, is not what was being bought.
func (c *Capability) declines(result *Result) bool {
	if !c.charges(result.Status) || failedGRPC(result) {
		return true
	}
	return slices.ContainsFunc(c.FailureRules, func(rule FailureRule) bool { return rule.Failed(result) })
}
