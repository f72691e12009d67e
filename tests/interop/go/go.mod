module interop

go 1.25.0

require (
	github.com/segmentio/kafka-go v0.4.50
	github.com/twmb/franz-go v1.21.6
)

require (
	github.com/klauspost/compress v1.18.7 // indirect
	github.com/pierrec/lz4/v4 v4.2.0 // indirect
	github.com/twmb/franz-go/pkg/kmsg v1.13.1 // indirect
)
