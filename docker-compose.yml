services:
  server:
    build: .
    ports:
      - "127.0.0.1:8470:8470"
    volumes:
      - graphs:/data
    restart: unless-stopped

volumes:
  graphs:
