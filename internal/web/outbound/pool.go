package outbound

import (
	"math"
	"net"
	"net/url"
	"sync"
	"time"

	"github.com/valyala/fasthttp"
)

// maxIdleTime is below the minute at which load balancers commonly hang up: a settlement
// written to a closing connection would have an unknown outcome.
const maxIdleTime = 50 * time.Second

type origin struct{ scheme, host string }

// pools belong to the process, so connections outlive a reload of the configuration.
var pools sync.Map

// poolFor returns the links to a URL's origin. A new one is left for its first call to open,
// since fasthttp would dial with no context.
func poolFor(u *url.URL) *fasthttp.HostClient {
	key := origin{u.Scheme, u.Host}
	pool, found := pools.Load(key)
	if !found {
		pool, _ = pools.LoadOrStore(key, &fasthttp.HostClient{
			Dial:     func(string) (net.Conn, error) { return new(link), nil },
			MaxConns: math.MaxInt, MaxIdleConnDuration: maxIdleTime, ConnPoolStrategy: fasthttp.LIFO, ReadBufferSize: 512,
		})
	}
	return pool.(*fasthttp.HostClient)
}
