module emulator

go 1.27

require (
	cloud.google.com/go/pubsub/v2 v2.9.0
	github.com/apache/beam/sdks/v2 v2.79.0 // Selects Prism's versions, so that both share a build.
)
