package a2a

import (
	"context"
	"iter"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"
)

// operations is the SDK's RequestHandler. It hands each request back to its exchange.
type operations struct{}

func within[T any](ctx context.Context, operation func(*exchange) (T, error)) (none T, err error) {
	x := ctx.Value(exchangeKey{}).(*exchange)
	if x.refusal != nil {
		return none, x.refusal
	}
	return operation(x)
}

func (operations) SendMessage(ctx context.Context, req *sdk.SendMessageRequest) (sdk.SendMessageResult, error) {
	return within(ctx, func(x *exchange) (sdk.SendMessageResult, error) { return x.send(ctx, req.Message) })
}

func (operations) GetTask(ctx context.Context, req *sdk.GetTaskRequest) (*sdk.Task, error) {
	return within(ctx, func(x *exchange) (*sdk.Task, error) { return x.get(ctx, req.ID) })
}

func (operations) CancelTask(ctx context.Context, req *sdk.CancelTaskRequest) (*sdk.Task, error) {
	return within(ctx, func(x *exchange) (*sdk.Task, error) { return x.cancel(ctx, req.ID) })
}

func (operations) ListTasks(ctx context.Context, req *sdk.ListTasksRequest) (*sdk.ListTasksResponse, error) {
	return within(ctx, func(x *exchange) (*sdk.ListTasksResponse, error) { return x.list(req) })
}

func (operations) SendStreamingMessage(context.Context, *sdk.SendMessageRequest) iter.Seq2[sdk.Event, error] {
	return noStream
}

func (operations) SubscribeToTask(context.Context, *sdk.SubscribeToTaskRequest) iter.Seq2[sdk.Event, error] {
	return noStream
}

func noStream(yield func(sdk.Event, error) bool) {
	yield(nil, sdk.NewError(sdk.ErrUnsupportedOperation, "This agent does not stream: send the message without streaming."))
}

func (operations) GetTaskPushConfig(context.Context, *sdk.GetTaskPushConfigRequest) (*sdk.PushConfig, error) {
	return nil, sdk.ErrPushNotificationNotSupported
}

func (operations) ListTaskPushConfigs(context.Context, *sdk.ListTaskPushConfigRequest) (*sdk.ListTaskPushConfigResponse, error) {
	return nil, sdk.ErrPushNotificationNotSupported
}

func (operations) CreateTaskPushConfig(context.Context, *sdk.PushConfig) (*sdk.PushConfig, error) {
	return nil, sdk.ErrPushNotificationNotSupported
}

func (operations) DeleteTaskPushConfig(context.Context, *sdk.DeleteTaskPushConfigRequest) error {
	return sdk.ErrPushNotificationNotSupported
}

func (operations) GetExtendedAgentCard(context.Context, *sdk.GetExtendedAgentCardRequest) (*sdk.AgentCard, error) {
	return nil, sdk.ErrUnsupportedOperation
}
