// Serves Google's Pub/Sub emulator on the loopback port that its argument names.
package main

import (
	"os"

	"cloud.google.com/go/pubsub/v2/pstest"
)

func main() {
	pstest.NewServerWithAddress("127.0.0.1:" + os.Args[1])
	select {}
}
