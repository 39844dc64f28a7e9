//go:build deps

package agentcommerce

import (
	_ "github.com/a2aproject/a2a-go/v2/a2asrv"
	_ "github.com/ethereum/go-ethereum/ethclient/simulated"
	_ "github.com/getkin/kin-openapi/openapi3"
	_ "github.com/go-json-experiment/json"
	_ "github.com/gofrs/flock"
	_ "github.com/gowebpki/jcs"
	_ "github.com/jackc/pgx/v5"
	_ "github.com/modelcontextprotocol/go-sdk/mcp"
	_ "github.com/santhosh-tekuri/jsonschema/v5"
	_ "modernc.org/sqlite"
)
